"""Data for diagrams and previews, independent of any plotting library."""
