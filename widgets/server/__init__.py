"""Session management and performance patches for a served dashboard."""
