"""A robustness measurement as tables, a plot and a sheet of attacked windows."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from facedet_fast.evaluation.robustness import ATTACKS, THRESHOLD, Examples, Outcome, Robustness
from facedet_fast.reports.page import Block, Heading, Picture, Plot, Table

MAGNIFICATION = 32
_NAMES = {"clean": "Original", "noise": "Random noise", "fgsm": "FGSM", "pgd": "PGD"}
_STYLES = {"noise": ("#6b7280", "s"), "fgsm": ("#1f5fa8", "o"), "pgd": ("#c2410c", "^")}
_CELL, _GAP, _LINE = 128, 8, 22


def robustness_tables(result: Robustness) -> list[Block]:
    """The figures, for a terminal or a page."""
    settings = {
        "The classifier": result.direct,
        "A second model (transfer)": result.transfer,
        "Blur, unknown to the attack": result.blur_unaware,
        "Blur, attacked through": result.blur_aware,
    }
    names = [_NAMES[attack] for attack in ATTACKS]
    photographs = f"{result.photographs:,} photograph{'s' * (result.photographs != 1)}"
    return [
        f"{result.windows:,} face windows from {photographs}. An attack succeeds when a window "
        f"that scored above {THRESHOLD} no longer does.",
        Heading(f"Attacks of {result.epsilon * 255:.0f}/255 on the window classifier"),
        Table(
            ["Attack", "Success", "95% interval", "L-inf", "Mean change", "Confidence"],
            [[_NAMES[name], *_cells(outcome)] for name, outcome in result.direct.items()],
        ),
        Heading("Success against a second model, and against blurring"),
        Table(
            ["Scored by", "Faces before", *names],
            [
                [setting, f"{each['pgd'].windows:,}"]
                + [_percent(outcome.success_rate) for outcome in each.values()]
                for setting, each in settings.items()
            ],
        ),
        Heading("Success by the size of the change"),
        Table(
            ["L-inf", *names],
            [
                [f"{levels}/255", *map(_percent, rates.values())]
                for levels, rates in result.by_epsilon.items()
            ],
        ),
    ]


def robustness_blocks(result: Robustness, examples: Examples) -> list[Block]:
    """The whole report, for `write_page`."""
    summary, *tables = robustness_tables(result)
    caption = (
        f"Windows with their scores, orange where the face is lost. Beside each attack is its "
        f"change, magnified {MAGNIFICATION} times around grey."
    )
    sheet = Picture(example_sheet(examples), caption, lossless=True)
    return [summary, sheet, *tables, Plot(plot_success(result))]


def example_sheet(examples: Examples) -> Image.Image:
    """A row a window: the original, then each attack and its magnified change."""
    clean = examples.pixels["clean"]
    columns: list[tuple[str, Tensor, Tensor | None]] = []
    for name, pixels in examples.pixels.items():
        columns.append((_NAMES[name], pixels, examples.scores[name]))
        if name != "clean":
            columns.append((f"change x{MAGNIFICATION}", magnified(pixels, clean), None))
    across, down = _CELL + _GAP, _CELL + _LINE + _GAP
    sheet = Image.new("RGB", (len(columns) * across - _GAP, _LINE + len(clean) * down), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for column, (title, pixels, scores) in enumerate(columns):
        left = column * across
        pen.text((left, 0), title, "black", font)
        for row, window in enumerate(pixels.mul(255).round().byte().permute(0, 2, 3, 1).numpy()):
            top = _LINE + row * down
            cell = Image.fromarray(window).resize((_CELL, _CELL), Image.Resampling.NEAREST)
            sheet.paste(cell, (left, top))
            if scores is not None:
                word, colour = ("face", "black") if scores[row] > THRESHOLD else ("lost", "#c2410c")
                pen.text((left, top + _CELL + 2), f"{scores[row]:.2f} {word}", colour, font)
    return sheet


def magnified(attacked: Tensor, clean: Tensor) -> Tensor:
    """Return the change as a picture, in which grey is none."""
    return (0.5 + MAGNIFICATION * (attacked - clean)).clamp(0, 1)


def plot_success(result: Robustness) -> Figure:
    """Each attack's success against the size of its change."""
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes, sizes = figure.add_subplot(), list(result.by_epsilon)
    for name, (colour, marker) in _STYLES.items():
        rates = np.array([rates[name] for rates in result.by_epsilon.values()], float)
        axes.plot(sizes, rates, color=colour, marker=marker, label=_NAMES[name], clip_on=False)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set(xlabel="Largest change, in levels out of 255", ylabel="Faces lost", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def _cells(outcome: Outcome) -> list[str]:
    return [
        _percent(outcome.success_rate),
        " to ".join(map(_percent, outcome.interval or [None])),
        *(f"{(size or 0) * 255:.1f}/255" for size in (outcome.linf, outcome.mean_perturbation)),
        f"{outcome.confidence_before:.3f} to {outcome.confidence_after:.3f}",
    ]


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"
