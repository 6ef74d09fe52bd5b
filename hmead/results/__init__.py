"""The result of a fit: its tables, checks, figures and file format."""
