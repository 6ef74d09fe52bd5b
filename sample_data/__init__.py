"""Sample catalogues."""
