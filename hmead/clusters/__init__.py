"""Clusters and young populations: detection, membership and isochrone fits."""
