"""Relevance labels, hit rates, and fitting the ranking weights to the labels."""
