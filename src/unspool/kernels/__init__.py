"""All Numba code. Kernels hold the GIL, allocate nothing and report faults as return values."""
