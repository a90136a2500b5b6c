"""`facedet-fast exif`: list what photographs give away, and write copies that do not."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_fast.cli.listing import files_at
from facedet_fast.cli.messages import report_error
from facedet_fast.cli.progress import progress_bar

if TYPE_CHECKING:
    from facedet_fast.privacy import Field

_LONGEST_VALUE = 100


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("exif", help="list identifying metadata, or strip it")
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="an image or a folder")
    add("--strip", type=Path, metavar="DIR", help="write upright copies without any metadata")
    add("--json", action="store_true", help="print one JSON line a photograph, with every field")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    copies = arguments.strip
    if copies and copies.exists() and not copies.is_dir():
        raise NotADirectoryError(f"{copies} is a file; --strip names the folder for the copies")
    # Listed before anything is written, so that no copy becomes an input.
    listings = {given: files_at(given, _photographs_in, copies) for given in arguments.paths}
    status = 0
    with progress_bar("Photographs", sum(map(len, listings.values()))) as advance:
        for given, paths in listings.items():
            if not paths:
                report_error(ValueError(f"{given}: holds no images"))
                status = 1
            for path in paths:
                name = path.relative_to(given) if given.is_dir() else path.name
                try:
                    fields, copy = _process(path, copies and copies / name)
                except (OSError, ValueError) as error:
                    report_error(error)
                    status = 1
                else:
                    (_print_json if arguments.json else _print_table)(path, fields, copy)
                advance()
    return status


def _photographs_in(folder: Path) -> list[Path]:
    from facedet_fast.images import files_in
    from facedet_fast.privacy.opening import PHOTOGRAPH_SUFFIXES

    return files_in(folder, *PHOTOGRAPH_SUFFIXES)


def _process(path: Path, copy: Path | None) -> tuple[list[Field], Path | None]:
    from facedet_fast.files import write_new_file
    from facedet_fast.privacy import list_metadata, strip_metadata

    return list_metadata(path), copy and write_new_file(copy, strip_metadata(path))


def _print_json(path: Path, fields: list[Field], copy: Path | None) -> None:
    line = {"path": str(path), "fields": [vars(field) for field in fields]}
    print(json.dumps(line | ({"copy": str(copy)} if copy else {})), flush=True)


def _print_table(path: Path, fields: list[Field], copy: Path | None) -> None:
    from facedet_fast.privacy.fields import OTHER
    from facedet_fast.reports.page import Block, Table
    from facedet_fast.reports.terminal import print_blocks

    rows = [
        [field.kind, field.source, field.name, _shortened(field.value)]
        for field in fields
        if field.kind != OTHER
    ]
    summary = f"{len(rows)} identifying of {len(fields)} fields" if fields else "no metadata"
    blocks: list[Block] = [f"{path}: {summary}" + (f"; stripped copy in {copy}" if copy else "")]
    if rows:
        blocks += [Table(["Kind", "Source", "Field", "Value"], rows, range(4)), ""]
    print_blocks(blocks)


def _shortened(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
