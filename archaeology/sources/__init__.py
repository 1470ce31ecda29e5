"""Discovering session files and parsing them into `Session` objects. Nothing here depends on the store."""
