"""The failures that users are meant to read."""


class UsageError(ValueError):
    """Input that cannot be served. The message is one line that names the cause."""


class SetupError(RuntimeError):
    """The machine lacks something that kernels need."""


class CompileError(RuntimeError):
    """NVRTC refused a kernel."""


class CudaError(RuntimeError):
    """The driver refused to load or launch a kernel."""
