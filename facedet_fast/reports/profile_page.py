"""A profile as a page, and its main tables for a terminal."""

from collections.abc import Mapping

from facedet_fast.profiling.kernels import SLOWEST_CALL, Sweep
from facedet_fast.profiling.measure import REDUCED_SIDE, Profile
from facedet_fast.profiling.story import MOST_CROPPED_WINDOWS, Pass
from facedet_fast.reports.machine_tables import feature_tables, hardware_table
from facedet_fast.reports.page import Block, Heading, Plot, Table
from facedet_fast.reports.profile_plots import plot_gains, plot_growth, plot_kernels, plot_roofline


def profile_summary(profile: Profile) -> list[Block]:
    return [*_costs(profile.passes[0]), *_stages(profile)]


def profile_blocks(profile: Profile) -> list[Block]:
    """The whole report, for `write_page`."""
    machine = profile.machine
    return [
        f"Device: {profile.device}. The CPU is {machine.cpu} ({machine.instruction_set}, "
        f"{_count(machine.threads, 'thread')}). Each time is the fastest of its runs. A "
        "multiply-add counts as two FLOPs, in integers too. profile.json holds the figures.",
        *_story(profile),
        *_stages(profile),
        *_layers(profile),
        *_kernels(profile.kernels),
        Heading("The trace"),
        "trace.json opens in Perfetto or chrome://tracing. It shows one detection, 49 windows by "
        "each method, and one call of each kernel. Our ops are named facedet_fast::nms and so on.",
        Heading("The machine"),
        hardware_table(machine),
        *feature_tables(machine),
    ]


def _story(profile: Profile) -> list[Block]:
    first, *others = profile.passes
    heading, table = _costs(first)
    found = profile.agreement
    gains = [
        (
            method.name,
            _times(method.gain_from_fewer_calls),
            _times(method.gain_from_less_arithmetic),
            _times(method.gain_from_faster_kernels),
            _times(method.speedup),
        )
        for method in first.methods[1:]
    ]
    return [
        heading,
        "A classifier of two convolutions, with random weights, scores every 32x32 window of the "
        "photograph at 224x224 and stride 4. The single-stage detector is another network, which "
        f"takes the same 224x224 pixels to boxes in one call, in {profile.detector.precision}. "
        "Peak memory is what a call adds on the largest scale, whose windows the first two methods "
        "crop at once.",
        table,
        "The difference is between logits, from those of one window at a time. The single stage "
        "has other scores, so the two trained detectors are compared by what they find in the "
        f"photograph, at up to {REDUCED_SIDE:,} pixels a side. The window model finds "
        f"{_count(found.window_faces, 'face')} and the single stage {found.single_stage_faces:,}, "
        f"with {found.in_common:,} in common at an IoU of 0.5.",
        *(block for other in others for block in _costs(other)),
        Heading(f"Where the gain on {first.windows:,} windows comes from"),
        "Call overhead is what batching alone gains. Repeated arithmetic is the ratio of FLOPs. "
        "Kernel speed is the ratio of FLOP/s to that of torch's batches. Their product is the "
        "speed-up. The single stage's factors include its other network and its precision.",
        Table(
            ("Method", "Call overhead", "Repeated arithmetic", "Kernel speed", "Speed-up"), gains
        ),
        Plot(plot_gains(first.methods[1:])),
        Heading("Growth with image size and stride"),
        Plot(
            plot_growth(profile.growth),
            f"One scale. The methods that crop each window stop past {MOST_CROPPED_WINDOWS:,} "
            "windows. The single stage has strides of its own.",
        ),
    ]


def _costs(one: Pass) -> tuple[Heading, Table]:
    headings = "Method", "Passes", "GFLOP", "Time, ms", "Speed-up", "Peak memory, MB"
    rows = [
        (
            method.name,
            f"{method.forward_passes:,}",
            f"{method.flops / 1e9:.2f}",
            _figure(method.seconds * 1e3),
            _times(method.speedup),
            "not measured" if method.peak_bytes is None else f"{method.peak_bytes / 1e6:,.1f}",
            "-" if method.largest_difference is None else f"{method.largest_difference:.1e}",
        )
        for method in one.methods
    ]
    heading = Heading(f"{one.windows:,} windows: {one.scales}")
    return heading, Table((*headings, "Largest difference"), rows)


def _stages(profile: Profile) -> list[Block]:
    detector, total = profile.detector, sum(profile.detector.stages.values())
    rows = [(name, _figure(s * 1e3), f"{s / total:.0%}") for name, s in detector.stages.items()]
    return [
        Heading("The detector by stage"),
        f"It finds {_count(detector.faces, 'face')} in these {profile.width}x{profile.height} "
        f"pixels, in {detector.precision}. A call on decoded pixels, which skips the first two "
        f"stages, takes {_figure(detector.seconds * 1e3)} ms.",
        Table(("Stage", "Time, ms", "Share"), rows),
    ]


def _layers(profile: Profile) -> list[Block]:
    detector, peak = profile.detector, profile.roofs.flops[profile.detector.precision]
    flops = sum(layer.flops for layer in detector.layers)
    needed = sum(layer.needed_flops for layer in detector.layers)
    total = sum(layer.seconds for layer in detector.layers)
    rows = [
        (
            f"{number}. {layer.name}",
            layer.shape,
            _figure(layer.flops / 1e6),
            _figure(layer.seconds * 1e6),
            f"{layer.seconds / total:.1%}",
            _figure(layer.flops / layer.bytes),
            _figure(layer.flops / layer.seconds / 1e9),
            f"{layer.needed_flops / layer.seconds / peak:.0%}",
        )
        for number, layer in enumerate(detector.layers, 1)
    ]
    headings = "Layer", "Shape", "MFLOP", "Time, µs", "Share", "FLOP a byte", "GFLOP/s", "Of peak"
    caption = "Layers are numbered as in the table, and a larger dot takes more time."
    if profile.device == "cpu":
        caption += " A layer whose features stay in a cache can pass the memory's roof."
    return [
        Heading("The detector by layer"),
        f"The network does {_figure(flops / 1e9)} GFLOP over levels of "
        f"{', '.join(f'{width}x{height}' for width, height in detector.levels)}, at "
        f"{needed / total / peak:.0%} of the measured {detector.precision} peak. Shares of "
        "the peak leave out taps on padding, and what Winograd's method saves.",
        Plot(plot_roofline(detector, profile.roofs), caption),
        Table(headings, rows, text_columns=(0, 1)),
    ]


def _kernels(sweeps: Mapping[str, Sweep]) -> list[Block]:
    rows = []
    left_out: dict[str, list[str]] = {}
    for name, sweep in sweeps.items():
        rows.append((name, *_against_the_best(sweep)))
        for peer, reason in sweep.left_out.items():
            left_out.setdefault(f"{peer} ({reason})", []).append(name)
    headings = "Kernel", "Least lead", "At size", "Over"
    return [
        Heading("The kernels, beside their references and peers"),
        "Each result is checked against ours before it is timed, and another's line ends once a "
        f"call takes {SLOWEST_CALL * 1e3:.0f} ms. The table gives our least lead over any of them "
        "at any size: below 1x, ours is slower there.",
        Table(headings, rows, text_columns=(0, 3)),
        *(f"Left out of {', '.join(names)}: {who}." for who, names in left_out.items()),
        Plot(
            plot_kernels(sweeps),
            "Lower is faster. Where both are shown, “ours” takes NumPy arrays.",
        ),
    ]


def _against_the_best(sweep: Sweep) -> tuple[str, str, str]:
    ours = dict(sweep.seconds.get("ours") or sweep.seconds["ours on tensors"])
    leads = [
        (seconds / ours[size], size, name)
        for name, points in sweep.seconds.items()
        for size, seconds in points
        if not name.startswith("ours")
    ]
    if not leads:
        return "-", "-", "-"
    lead, size, name = min(leads)
    return _times(lead), f"{size:,}", name


def _figure(value: float) -> str:
    """About three significant digits, with no exponent."""
    return f"{value:,.{sum(value < limit for limit in (100, 10, 1))}f}"


def _times(ratio: float) -> str:
    return f"{ratio:,.{sum(ratio < limit for limit in (10, 1))}f}x"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
