"""The `facedet-fast` command. Each subcommand imports what it needs only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence

from facedet_fast.cli import demo, detect, evaluate, exif, info, profile, robustness, train
from facedet_fast.cli.messages import report_error


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    parser = argparse.ArgumentParser(prog="facedet-fast", description="Find faces in photographs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in detect, train, evaluate, robustness, exif, profile, info, demo:
        command.register(commands)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, ValueError) as error:
        report_error(error)
        return 1
    except KeyboardInterrupt:
        return 130
