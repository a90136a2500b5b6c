"""An evaluation as a page: its tables, with plots and sheets of the worst mistakes."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.evaluation.groups import Group
from facedet_fast.evaluation.mistakes import Mistake
from facedet_fast.evaluation.rates import LARGE_GAP
from facedet_fast.evaluation.summary import Evaluation
from facedet_fast.reports.evaluation_tables import (
    group_tables,
    named_groups,
    named_points,
    overview,
)
from facedet_fast.reports.mistake_sheet import mistake_sheet
from facedet_fast.reports.page import Block, Heading, Picture, Plot, Table

_MOST_PLOTTED_GROUPS = 64  # in one grouping; the tables have them all
_INK, _FLAG = "#1f5fa8", "#c2410c"


def evaluation_blocks(result: Evaluation, photographs: Sequence[Photograph]) -> list[Block]:
    """The whole report, for `write_page`."""
    blocks = [*overview(result), Plot(plot_curve(result), "Precision and recall at an IoU of 0.5.")]
    if tables := group_tables(result):
        caption = "Recall with 95% intervals. Orange is flagged as worse, and hollow is unreliable."
        blocks += [*tables[:2], Plot(plot_groups(named_groups(result)), caption), *tables[2:]]
    if misses := result.worst_misses:
        caption = (
            "Score is the best of any detection on the face; IoU is with the nearest one kept."
        )
        blocks += [Heading("The largest misses"), *_mistakes(misses, photographs, caption)]
    if alarms := result.worst_false_alarms:
        caption = "IoU is with the nearest labelled face: from 0.5, this is a second box on it."
        blocks += [Heading("The surest false alarms"), *_mistakes(alarms, photographs, caption)]
    return blocks


def plot_curve(result: Evaluation) -> Figure:
    """Precision against recall, with the operating points."""
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.plot(result.curve["recall"], result.curve["precision"], color=_INK)
    for (name, point), marker in zip(named_points(result).items(), "oDs^", strict=True):
        if point:
            label = name if point.threshold is None else f"{name}: score above {point.threshold}"
            size = 12 if point is result else 6  # larger, to show beneath a point at the same place
            axes.plot(point.recall, point.precision, marker, label=label, markersize=size)
    axes.legend(loc="lower left")
    axes.grid(alpha=0.3)
    return figure


def plot_groups(groupings: Sequence[tuple[str, Sequence[Group]]]) -> Figure:
    """Each group's recall and interval, one grouping below another."""
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="Recall", xlim=(-0.02, 1.02))
    rows: list[tuple[str, str]] = []  # each one's label and font weight
    for attribute, groups in groupings:
        axes.axhline(len(rows) - 0.5, color="0.6", linewidth=0.6)
        rows.append((attribute, "bold"))
        for group in groups[:_MOST_PLOTTED_GROUPS]:
            colour = _FLAG if group.recall.flagged and group.recall.gap < LARGE_GAP else _INK
            fill = "white" if group.recall.unreliable else colour
            axes.plot(group.recall.interval, [len(rows)] * 2, color=colour)
            axes.plot(group.recall.value, len(rows), "o", color=colour, markerfacecolor=fill)
            rows.append((group.name, "normal"))
    labels = [text if len(text) <= 30 else f"{text[:27]}..." for text, _ in rows]
    axes.set_yticks(range(len(rows)), labels, parse_math=False)  # or "$1-$5" would be a formula
    for label, (_, weight) in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_fontweight(weight)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(left=False, top=True, labeltop=True)
    axes.grid(axis="x", alpha=0.3)
    figure.set_size_inches(7.5, 0.9 + 0.2 * len(rows))
    return figure


def _mistakes(
    mistakes: Sequence[Mistake], photographs: Sequence[Photograph], caption: str
) -> list[Block]:
    rows = [
        [
            str(number),
            "/".join(
                Path(mistake.path).parts[-2:]
            ),  # a shared page need not show the user's folders
            ", ".join(f"{value:.0f}" for value in mistake.box),
            "-" if mistake.score is None else f"{mistake.score:.3f}",
            f"{mistake.iou:.2f}",
        ]
        for number, mistake in enumerate(mistakes, 1)
    ]
    sheet = mistake_sheet(mistakes, photographs)
    return [
        Picture(sheet, f"Red is the mistake, and blue a labelled face. {caption}"),
        Table(["Tile", "Photograph", "Box", "Score", "IoU"], rows, (1,)),
    ]
