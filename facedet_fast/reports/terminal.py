"""The text and tables of a report, on a terminal."""

from collections.abc import Iterable

from rich import box, table
from rich.console import Console
from rich.text import Text

from facedet_fast.reports.page import Block, Heading, Table


def print_blocks(blocks: Iterable[Block]) -> None:
    """Print headings, paragraphs and tables. Plots and pictures are left to the page."""
    console = Console()
    if not console.is_terminal:
        console.width = 120  # a file or a pipe has no edge to fold the tables at
    for block in blocks:
        if isinstance(block, str):
            console.print(_text(block), soft_wrap=not console.is_terminal)
        elif isinstance(block, Heading):
            console.print()
            console.print(_text(block.text), style="bold")
        elif isinstance(block, Table):
            console.print(_table(block))


def _table(block: Table) -> table.Table:
    shown = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, heading in enumerate(block.headings):
        is_text = at in block.text_columns
        shown.add_column(_text(heading), justify="left" if is_text else "right", overflow="fold")
    for row in block.rows:
        shown.add_row(*map(_text, row))
    return shown


def _text(text: str) -> Text:
    """Users' names are neither rich's markup nor the terminal's control codes."""
    return Text("".join(letter if letter.isprintable() else " " for letter in text))
