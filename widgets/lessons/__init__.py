"""Guided lessons: their text, their runs and their own views."""
