"""Helpers that depend on neither images nor faces."""
