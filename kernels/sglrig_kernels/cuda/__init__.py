"""The CUDA attention kernel: its source, its build, and its call through ctypes."""
