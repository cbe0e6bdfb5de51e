"""What the two command lines share: bad usage is one line and exit status 2."""

import argparse
import re
import sys
from collections.abc import Callable
from typing import NoReturn

from cute_gemm.errors import CompileError, CudaError, SetupError, UsageError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # A mistyped option comes back in the message, and its value may be a URL with a password.
        raise UsageError(re.sub(r"[^\s=]*(://|:\S*@)\S*", "URL", message))


class Once(argparse.Action):
    """For an option that looks as if it could be repeated, where argparse would drop all but the last."""

    def __call__(self, _: object, options: argparse.Namespace, value: object, option: str | None = None) -> None:
        if getattr(options, self.dest) is not None:
            raise argparse.ArgumentError(self, "it takes one value, and was given twice")
        setattr(options, self.dest, value)


def exit_status(program: str, command: Callable[[], int]) -> int:
    try:
        return command()
    except (UsageError, SetupError, CompileError, CudaError, OSError) as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        return 130
