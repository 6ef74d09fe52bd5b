"""Extinction profiles: posterior draws of A against distance, and queries on them."""
