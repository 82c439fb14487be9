"""The OpenCL C sources, installed as `dffdm.kernels`."""
