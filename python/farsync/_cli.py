"""The `farsync` command that pip installs, which hands its process over to the compiled program."""

import os
import sys
from typing import NoReturn

from farsync import _files


def main() -> NoReturn:
    try:
        program = str(_files.program())
        os.execv(program, [program, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"farsync: {error}")
