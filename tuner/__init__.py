"""Everything that touches a device: backends, providers, and the search that times and checks kernels."""
