"""How the commands report a failure."""

import sys

from facedet_fast.reports.text import printable


def report_error(error: Exception) -> None:
    """Print `error` to standard error, on one line and without a traceback."""
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    elif isinstance(error, ModuleNotFoundError) and error.name:  # as in the small install
        message = (
            f"this needs {error.name.partition('.')[0]}, which is not installed; "
            "install facedet_fast again, with its dependencies"
        )
    print(f"facedet-fast: {printable(message)}", file=sys.stderr)


class Failures:
    """The errors after which a batch goes on."""

    def __init__(self) -> None:
        self.exit_status = 0

    def report(self, error: Exception) -> None:
        report_error(error)
        self.exit_status = 1
