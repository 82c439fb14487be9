"""The C++ backend: lowering, packing and running."""
