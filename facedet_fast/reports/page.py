"""A report as one self-contained HTML page: headings, text, tables, plots and pictures."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_fast.files import create_file, is_stream

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL import Image

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1e21; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; overflow-wrap: anywhere }
h2 { font-size: 1.2rem; margin-top: 2.2rem; overflow-wrap: anywhere }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #d8dce0; text-align: right }
th { border-bottom-color: #1c1e21; vertical-align: bottom }
td { white-space: nowrap }
.text { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 6em }
figure { margin: 1rem 0 }
figcaption { color: #555c64 }
svg, img { max-width: 100%; height: auto }
"""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)  # aligned left; the others hold numbers


@dataclass(frozen=True)
class Plot:
    figure: Figure
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    caption: str = ""
    lossless: bool = False  # PNG, where single pixels matter


type Block = str | Heading | Table | Plot | Picture  # a string is a paragraph


def render_page(title: str, blocks: Iterable[Block]) -> str:
    """The page's HTML. Every string stays text, and nothing is loaded from elsewhere."""
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
        f"<h1>{escape(title)}</h1>",
        *map(_render, blocks),
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)


def check_page_name(path: Path | None) -> None:
    """Refuse a name that is taken, before the work that the page is to report."""
    if path and os.path.lexists(path) and not is_stream(path):
        raise ValueError(f"{path}: already exists; give --report a new file name")


def write_page(path: Path, title: str, blocks: Iterable[Block]) -> None:
    """Save the page as a new file. Raises `FileExistsError` rather than replace one."""
    create_file(path, render_page(title, blocks).encode(errors="replace"))


def _render(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Heading):
        return f"<h2>{escape(block.text)}</h2>"
    if isinstance(block, Table):
        body = "\n".join(_row("td", row, block.text_columns) for row in block.rows)
        head = _row("th", block.headings, block.text_columns)
        return f'<div class="table"><table>\n{head}\n{body}\n</table></div>'
    content = _svg(block.figure) if isinstance(block, Plot) else _img(block)
    return f"<figure>{content}<figcaption>{escape(block.caption)}</figcaption></figure>"


def _row(tag: str, cells: Sequence[str], text_columns: Sequence[int]) -> str:
    starts = dict.fromkeys(text_columns, f'<{tag} class="text">')
    marked = (
        f"{starts.get(at, f'<{tag}>')}{escape(cell)}</{tag}>" for at, cell in enumerate(cells)
    )
    return f"<tr>{''.join(marked)}</tr>"


def _svg(figure: Figure) -> str:
    from matplotlib import rc_context

    text = io.StringIO()
    # Labels stay text, so the browser's fonts draw the characters that matplotlib's lacks.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def _img(picture: Picture) -> str:
    image = picture.image.convert("RGB")
    image.info = {}  # or Pillow would copy the source's comment and colour profile
    encoded, kind = io.BytesIO(), "png" if picture.lossless else "jpeg"
    image.save(encoded, kind, quality=90, subsampling=0)
    data = base64.b64encode(encoded.getbuffer()).decode()
    return f'<img src="data:image/{kind};base64,{data}" alt="{escape(picture.caption)}">'
