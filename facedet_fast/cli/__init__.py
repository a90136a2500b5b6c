"""The `facedet-fast` command. Each subcommand imports what it needs only when it runs."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from facedet_fast import __version__
from facedet_fast.cli import demo, detect, evaluate, exif, export, info, profile, robustness, train
from facedet_fast.cli.messages import report_error
from facedet_fast.cli.streams import discard_output, outliving_the_reader
from facedet_fast.reports.text import printable

_OUTPUT_OPTIONS = "draw", "log", "out", "report", "strip"  # those that make a command write files


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it may quote a file name that `*` put there


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    parser = _Parser(prog="facedet-fast", description="Find faces in photographs.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in detect, export, train, evaluate, robustness, exif, profile, info, demo:
        command.register(commands)
    arguments = parser.parse_args(argv)
    writes_files = any(getattr(arguments, option, None) for option in _OUTPUT_OPTIONS)
    # Pillow warns of each odd tag, without naming the file, and reads the picture all the same.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not fit the locale
    try:
        with outliving_the_reader() if writes_files else nullcontext():
            status = arguments.run(arguments)
            print(end="", flush=True)
        return status
    except BrokenPipeError:
        discard_output(sys.stdout)
        return 1
    except (OSError, ValueError, ModuleNotFoundError) as error:
        report_error(error)
        return 1
    except KeyboardInterrupt:
        return 130
