"""How the commands report a failure."""

import sys


def report_error(error: Exception) -> None:
    """Print `error` to standard error, without a traceback."""
    names_a_file = isinstance(error, OSError) and error.filename
    message = f"{error.filename}: {error.strerror}" if names_a_file else error
    print(f"facedet-fast: {message}", file=sys.stderr)
