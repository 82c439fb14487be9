"""Sends the tracker's target to avatar programs and games."""
