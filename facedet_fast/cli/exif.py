"""`facedet-fast exif`: list what photographs give away, and write copies that do not."""

from __future__ import annotations

import argparse
import json
from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from facedet_fast.cli.listing import pictures_at
from facedet_fast.cli.messages import Failures
from facedet_fast.cli.progress import progress_bar

if TYPE_CHECKING:
    from facedet_fast.privacy import Field
    from facedet_fast.privacy.stripping import StrippedCopy

_LONGEST_VALUE = 100


class _Examined(NamedTuple):
    fields: list[Field]
    copy: StrippedCopy | None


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
    failures = Failures()
    # Listed before anything is written, so that no copy becomes an input.
    names = [
        (path, path.relative_to(given) if path != given else Path(path.name))
        for given in dict.fromkeys(arguments.paths)
        for path in pictures_at(given, copies, failures.report)
    ]
    with (
        progress_bar("Photographs", len(names)) as advance,
        closing(_examine_all([path for path, _ in names], bool(copies))) as results,
    ):
        for (path, name), examined in zip(names, results, strict=True):
            advance()
            try:
                if isinstance(examined, Exception):
                    raise examined
                written = _save_copy(examined.copy, copies / name) if examined.copy else None
            except (OSError, ValueError) as error:
                failures.report(error)
            else:
                (_print_json if arguments.json else _print_table)(path, examined.fields, written)
    return failures.exit_status


def _examine_all(paths: list[Path], strip: bool) -> Generator[_Examined | Exception, None, None]:
    examine = partial(_examine, strip)
    if strip and len(paths) > 1:  # only stripping decodes enough to repay the import
        from facedet_fast.detector.workers import map_in_order

        yield from map_in_order(examine, paths)
    else:
        yield from map(examine, paths)


def _examine(strip: bool, path: Path) -> _Examined | Exception:
    """May run on a worker, and returns its error so that the other files go on."""
    from facedet_fast.privacy import list_metadata
    from facedet_fast.privacy.stripping import stripped_copy

    try:
        return _Examined(list_metadata(path), stripped_copy(path) if strip else None)
    except (OSError, ValueError) as error:
        return error


def _save_copy(copy: StrippedCopy, path: Path) -> Path:
    from facedet_fast.files import write_new_file

    return write_new_file(path.with_suffix(copy.suffix), copy.content)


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
