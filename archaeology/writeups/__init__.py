"""Drafting postmortems and architecture decision records (ADRs) from cited quotations."""
