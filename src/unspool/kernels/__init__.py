"""All Numba code. Kernels allocate nothing, and report faults as return values."""
