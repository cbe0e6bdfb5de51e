"""What the options are when nobody sets them."""

OUT = "reports"
SHAPE = "81920x256x256"
TRIALS = 200
TRIALS_WITHOUT_GPU = 50
QUICK_KERNELS = 12
BENCH_KERNELS = 32
