"""Clustering the passages of an archive into recurring topics."""
