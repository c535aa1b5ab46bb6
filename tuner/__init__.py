"""GPUs only: the backends, and the search that times and checks their kernels."""
