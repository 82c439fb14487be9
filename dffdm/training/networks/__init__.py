"""Trains the networks with PyTorch: `front`, `ssd`, and the backbone of `alexnet`."""
