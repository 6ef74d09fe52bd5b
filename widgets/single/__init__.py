"""The Single star tab."""
