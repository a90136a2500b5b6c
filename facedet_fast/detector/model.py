"""All that a weights file says about a model, besides its tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple, Self

from facedet_fast.detector.head import Calibration, channel_count
from facedet_fast.graph import Conv, Graph, Level
from facedet_fast.graph.image_graph import check_between
from facedet_fast.ops.checks import integer

SINGLE_STAGE = "single_stage"
REFINER_PREFIX = "refiner."  # of its tensors' names

# A small file must not ask for much memory or time. A ResNet-34 with heads has 45 nodes, and
# computes about 80 values for each pixel of the image.
_MOST_NODES, _MOST_VALUES_A_PIXEL = 512, 256
_MOST_HEAD_VALUES_A_PIXEL = 2  # unlike the others, these are held for the whole image
_LARGEST_KERNEL, _LARGEST_STRIDE, _MOST_CHANNELS = 31, 256, 4096
_TALLEST_FACE, _LARGEST_THUMBNAIL = 4096, 1024
_LARGEST_CROP, _WIDEST_ZOOM = 128, 4
# No weaker candidate is refined, so that a threshold of 0 does not refine the whole image.
_LOWEST_CANDIDATE = 0.001


class Head(NamedTuple):
    """An output of the graph, and the heights in pixels of the faces that it learns to find."""

    name: str
    face_heights: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Refiner:
    """A second network, which looks again at each candidate that the first one finds.

    Args:
        graph: takes a crop to one cell, which has the channels of the first network's heads.
        side: of a crop.
        zoom: a crop shows this many times its candidate's width and height.
        logit_share, box_share: the refiner's weight in a face's logit and box. The candidate's own
            have the rest.
        candidate_share: a candidate scores at least this share of what its face does.
        small_face, least_extra_share: the refiner's weight in the extra outputs is 1 up to that
            height, and then falls inversely to that share: a crop loses a larger face's detail.
        calibration: of the blended logit.

    Raises:
        TypeError, ValueError: naming the field that is wrong, or the limit that the graph passes.
    """

    graph: Graph
    side: int
    zoom: float
    logit_share: float
    box_share: float
    candidate_share: float
    small_face: float
    least_extra_share: float
    calibration: Calibration

    def __post_init__(self) -> None:
        _check_size(self.graph)
        check_between("the refiner's side", integer("side", self.side, 1), 1, _LARGEST_CROP)
        last = self.graph.nodes[-1].name
        if self.graph.outputs != (last,) or self.graph.sides(self.side)[last] != 1:
            raise ValueError("the refiner's last node must be its only output, and give one cell")
        check_between("the refiner's zoom", self.zoom, 1, _WIDEST_ZOOM)
        check_between("logit_share", self.logit_share, 0, 1)
        check_between("box_share", self.box_share, 0, 1)
        check_between("small_face", self.small_face, 1, _TALLEST_FACE)
        check_between("least_extra_share", self.least_extra_share, 0, 1)
        check_between("candidate_share", self.candidate_share, _LOWEST_CANDIDATE, 1)
        _check_calibration(self.calibration)

    @property
    def level(self) -> Level:
        """The size at which the graph runs."""
        return Level(self.side, self.side, 1.0)

    def header(self) -> dict[str, Any]:
        """Return the refiner's entry in the header of a weights file."""
        graph, calibration = self.graph.to_json(), self.calibration._asdict()
        return {**vars(self), "graph": graph, "calibration": calibration}

    @classmethod
    def from_header(cls, entry: Mapping[str, Any]) -> Self:
        """Undo `header`."""
        graph, calibration = Graph.from_json(entry["graph"]), Calibration(**entry["calibration"])
        return cls(**{**entry, "graph": graph, "calibration": calibration})


@dataclass(frozen=True, eq=False)
class SingleStageModel:
    """A network whose heads give a face for each cell, and how to read them.

    Args:
        heads: one for each of the graph's outputs.
        outputs: what each head gives: "score", "box", and then any of `head.EXTRA_OUTPUTS`.
        threshold: the default one, on calibrated scores.
        smallest_face: the height of the smallest faces that the network finds well.
        level_heights: in a level's own pixels. Each level of the pyramid takes over from the one
            before at the first height, and leaves to the next one what is above the second.
        thumbnail_side: an image with no side longer than this is searched at twice its size.
        refiner: if there is one, the heads' faces are only its candidates.

    Raises:
        TypeError, ValueError: naming the field that is wrong, or the limit that the graph passes.
    """

    graph: Graph
    heads: tuple[Head, ...]
    outputs: tuple[str, ...]
    calibration: Calibration
    threshold: float
    smallest_face: float
    level_heights: tuple[float, float]
    thumbnail_side: int = 0
    refiner: Refiner | None = None

    def __post_init__(self) -> None:
        _check_size(self.graph)
        if tuple(head.name for head in self.heads) != self.graph.outputs:
            raise ValueError(f"the heads must be the graph's outputs, {self.graph.outputs}")
        for name, face_heights in self.heads:
            _check_heights(f"face_heights of {name!r}", face_heights)
        _check_heads(self.graph, self.outputs)
        if self.refiner:
            _check_heads(self.refiner.graph, self.outputs)
        _check_heights("level_heights", self.level_heights)
        _check_calibration(self.calibration)
        check_between("threshold", self.threshold, 0, 1)
        check_between("smallest_face", self.smallest_face, 2, _TALLEST_FACE)
        check_between("thumbnail_side", self.thumbnail_side, 0, _LARGEST_THUMBNAIL)

    @property
    def min_face(self) -> float:
        """The default of `Detector`'s argument, at which the image keeps its size."""
        return self.smallest_face

    def candidate_threshold(self, threshold: float) -> float:
        """Return the score that the heads must give, if a face is to end above `threshold`."""
        if not self.refiner:
            return threshold
        return max(self.refiner.candidate_share * threshold, _LOWEST_CANDIDATE)

    def with_outputs(self, outputs: Sequence[str]) -> Self:
        """Return the model with heads that give `outputs` instead, and without a refiner."""
        nodes = tuple(
            node._replace(channels=channel_count(outputs))
            if isinstance(node, Conv) and node.name in self.graph.outputs
            else node
            for node in self.graph.nodes
        )
        graph = replace(self.graph, nodes=nodes)
        return replace(self, graph=graph, outputs=tuple(outputs), refiner=None)

    def header(self) -> dict[str, Any]:
        """Return the header of the model's weights file."""
        return {
            "architecture": SINGLE_STAGE,
            **vars(self),
            "graph": self.graph.to_json(),
            "heads": [head._asdict() for head in self.heads],
            "calibration": self.calibration._asdict(),
            "refiner": self.refiner and self.refiner.header(),
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        """Undo `header`."""
        return cls(
            graph=Graph.from_json(header["graph"]),
            heads=tuple(Head(one["name"], tuple(one["face_heights"])) for one in header["heads"]),
            outputs=tuple(header["outputs"]),
            calibration=Calibration(**header["calibration"]),
            threshold=header["threshold"],
            smallest_face=header["smallest_face"],
            level_heights=tuple(header["level_heights"]),
            thumbnail_side=header.get("thumbnail_side", 0),
            refiner=Refiner.from_header(header["refiner"]) if header.get("refiner") else None,
        )


@dataclass(frozen=True)
class WindowModel:
    """A window classifier, and how to read its votes. The defaults are the shipped models'.

    Args:
        architecture: one of `windows.networks.WINDOW_NETWORKS`.
        threshold, min_face: the defaults of `Detector`'s arguments.
        smallest_face: the height of the face that a window is trained to find.
        even_support: the summed votes that give a face a score of 0.5.
    """

    architecture: str
    threshold: float = 0.5
    min_face: float = 40
    smallest_face: float = 24
    even_support: float = 7.0

    def __post_init__(self) -> None:
        check_between("threshold", self.threshold, 0, 1)
        check_between("smallest_face", self.smallest_face, 2, _TALLEST_FACE)
        check_between("min_face", self.min_face, self.smallest_face // 2, _TALLEST_FACE)
        check_between("even_support", self.even_support, 1e-3, 1e3)

    def header(self) -> dict[str, Any]:
        """Return the header of the model's weights file."""
        return asdict(self)

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        """Undo `header`."""
        return cls(**{field.name: header[field.name] for field in fields(cls)})


def _check_heads(graph: Graph, outputs: Sequence[str]) -> None:
    for name in graph.outputs:
        channels, needed = graph.grids[name].channels, channel_count(outputs)
        if channels != needed:
            raise ValueError(f"head {name!r} has {channels} channels, not {needed}")


def _check_calibration(calibration: Calibration) -> None:
    check_between("the calibration's gain", calibration.gain, 1e-3, 1e3)
    check_between("the calibration's shift", calibration.shift, -1e3, 1e3)


def _check_heights(name: str, heights: tuple[float, float]) -> None:
    if len(heights) != 2:
        raise ValueError(f"{name} must be a lowest and a highest, got {heights!r}")
    check_between(name, heights[0], 0, _TALLEST_FACE)
    check_between(name, heights[1], heights[0], _TALLEST_FACE)


def _check_size(graph: Graph) -> None:
    check_between("the number of nodes", len(graph.nodes), 1, _MOST_NODES)
    graph.sides(graph.smallest_side)  # a graph that needs a vast image is refused on loading
    values = {}  # for each pixel of the image
    for node in graph.nodes:
        channels, stride, _ = graph.grids[node.name]
        check_between(f"the kernel of {node.name!r}", node.kernel, 1, _LARGEST_KERNEL)
        check_between(f"the whole stride at {node.name!r}", stride, 1, _LARGEST_STRIDE)
        check_between(f"the channels of {node.name!r}", channels, 1, _MOST_CHANNELS)
        values[node.name] = channels / stride**2
    in_all, in_heads = sum(values.values()), sum(values[name] for name in graph.outputs)
    check_between("the values computed for each pixel", in_all, 0, _MOST_VALUES_A_PIXEL)
    check_between("the heads' values for each pixel", in_heads, 0, _MOST_HEAD_VALUES_A_PIXEL)
