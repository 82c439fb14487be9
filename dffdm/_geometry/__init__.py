"""Boxes, rotations and facial points, as NumPy arrays."""
