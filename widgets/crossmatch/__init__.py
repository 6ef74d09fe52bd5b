"""The Cross-match tab."""
