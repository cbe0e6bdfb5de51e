"""nvidia-cutlass's Python library, imported so that it leaves the program's command line alone."""

import sys

# On import its generator parses sys.argv, and would answer a user's --help. With "-m" there it is not loaded.
_arguments, sys.argv = sys.argv, ["-m"]
try:
    from cutlass_library import DataType, DataTypeNames, DataTypeTag, SharedMemPerCC, source_path
finally:
    sys.argv = _arguments

__all__ = ["DataType", "DataTypeNames", "DataTypeTag", "SharedMemPerCC", "source_path"]
