"""Runs convolutional networks. It knows nothing of faces."""
