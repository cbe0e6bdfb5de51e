"""What the two command lines share: bad usage is one line and exit status 2."""

import argparse
import re
import sys
from collections.abc import Callable
from typing import NoReturn

from cute_gemm.errors import CompileError, CudaError, SetupError, UsageError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def exit_status(program: str, command: Callable[[], int]) -> int:
    try:
        return command()
    except (UsageError, SetupError, CompileError, CudaError, OSError) as error:
        # A mistyped option comes back in its message, and may be a URL with a password.
        print(f"{program}: {re.sub('://.*', '://...', str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        return 130
