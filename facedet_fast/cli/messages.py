"""How the commands report a failure."""

import sys


def report_error(error: Exception) -> None:
    """Print `error` to standard error, without a traceback."""
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    print(f"facedet-fast: {message}", file=sys.stderr)
