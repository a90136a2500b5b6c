"""`facedet-fast export`: write the detector as ONNX, for browsers and phones."""

import argparse
import re
from importlib.util import find_spec
from pathlib import Path

from facedet_fast.files import create_file, replace_file
from facedet_fast.reports.text import printable


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("export", help="write the detector as ONNX, from pixels to boxes")
    add = parser.add_argument
    add("--size", type=_size, required=True, metavar="WIDTHxHEIGHT", help="of the image: 640x480")
    add("--out", type=Path, required=True, metavar="FILE", help="the ONNX file to write")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add(
        "--threshold",
        type=float,
        help="the score that a face must exceed, 0 to 1 (default: that of the weights)",
    )
    add("--min-face", type=float, metavar="PIXELS", help="the smallest face height to look for")
    add("--weights", help="a file written by `facedet-fast train`")
    parser.set_defaults(run=run)


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"([1-9][0-9]{0,8})[xX]([1-9][0-9]{0,8})", text)):
        raise argparse.ArgumentTypeError(f"must be a width and a height, as 640x480, got {text!r}")
    return int(sides[1]), int(sides[2])


def run(arguments: argparse.Namespace) -> int:
    out = arguments.out
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder; --out names the file to write")
    if out.is_file() and not arguments.overwrite:
        raise FileExistsError(f"{out} exists; --overwrite replaces it")
    if find_spec("torch") and not find_spec("onnxscript"):
        raise ModuleNotFoundError("export needs onnxscript: pip install onnxscript")
    from facedet_fast.detector.export import export_onnx

    options = {"threshold": arguments.threshold, "min_face": arguments.min_face}
    content = export_onnx(arguments.size, arguments.weights, **options)
    (replace_file if out.is_file() and arguments.overwrite else create_file)(out, content)
    print(printable(f"Wrote {out}, {len(content) / 1e6:.1f} MB"))
    return 0
