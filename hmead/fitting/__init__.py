"""The entry points that run a fit, of a sightline or of a single star."""
