"""The OpenCL backend. The kernels are in the package `dffdm.kernels`."""
