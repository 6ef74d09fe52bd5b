"""The Sightline tab. Its views all watch one store."""
