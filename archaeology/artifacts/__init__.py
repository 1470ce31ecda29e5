"""Extracting fixes, decisions, commands, rejected approaches and configuration from sessions."""
