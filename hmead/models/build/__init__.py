"""The script that rebuilds the built-in models: ``python -m hmead.models.build``."""
