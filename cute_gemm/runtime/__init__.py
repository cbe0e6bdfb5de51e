"""From C++ source to a running kernel: device facts, NVRTC, the kernel cache, launching."""
