"""CuTe's layout algebra, done once in Python. Needs neither torch nor CUDA."""
