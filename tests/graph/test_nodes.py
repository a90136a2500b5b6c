import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast.graph import IMAGE, Conv, Graph, MaxPool
from facedet_fast.graph.module import GraphModule
from facedet_fast.graph.quantize import can_quantize

STEM = Conv("stem", IMAGE, 4, stride=2)


@settings(max_examples=40)
@given(
    windows=st.lists(st.tuples(st.integers(1, 5), st.integers(1, 3), st.booleans()), max_size=3),
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
)
def test_shapes_are_those_that_torch_gives(windows, size):
    nodes = [STEM]
    for nth, (kernel, stride, pools) in enumerate(windows):
        names = f"node{nth}", nodes[-1].name
        nodes.append(MaxPool(*names, kernel, stride) if pools else Conv(*names, 3, kernel, stride))
    graph = Graph.from_json(json.loads(json.dumps(Graph(nodes, [nodes[-1].name]).to_json())))
    assert graph.nodes == tuple(nodes)
    try:
        features = GraphModule(graph).eval().features(torch.zeros(1, 3, *size))
    except RuntimeError:
        with pytest.raises(ValueError, match="too small for"):
            graph.sides(min(size))
        return
    rows, columns = map(graph.sides, size)
    for name, feature in features.items():
        assert feature.shape == (1, graph.grids[name].channels, rows[name], columns[name])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Conv("stem", "stem", 4), "no other node has"),
        (Conv("last", "later", 4), "it reads 'later'"),
        (Conv("last", IMAGE, 4), "only the first node may read the image"),
        (Conv("last", "stem", 3, residual=IMAGE), "only the first node may read the image"),
        (Conv("last", "stem", 8, residual="stem"), "its residual has 4 channels, not 8"),
        (Conv("last", "stem", 4, stride=2, residual="stem"), "at stride 2, not 4 or 8"),
        (Conv("last", "stem", 4, activation="gelu"), "activation must be one of"),
        (Conv("last", "stem", 4, groups=2), "cannot run groups=2"),
        (MaxPool("last", "stem", ceil_mode=True), "cannot run ceil_mode=True"),
        (MaxPool("last", "stem", kernel=0), "kernel must be at least 1"),
    ],
)
def test_a_node_that_cannot_run_is_named_with_the_cause(node, message):
    with pytest.raises(ValueError, match=f"node '{node.name}': .*{message}"):
        Graph((STEM, node), ("last",))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "upsample"}, r"kind must be one of \['conv', 'max_pool'\], got 'upsample'"),
        ({"dilation": 2}, "node 'stem': .* cannot run dilation=2"),
        ({"kernel": [3, 1]}, "node 'stem': kernel must be an integer"),
    ],
)
def test_a_file_may_hold_only_what_the_detector_runs(change, message):
    fields = Graph((STEM,), ("stem",)).to_json()
    assert "dilation" not in fields["nodes"][0]
    fields["nodes"][0] |= change
    with pytest.raises((TypeError, ValueError), match=message):
        Graph.from_json(fields)


@pytest.mark.parametrize(("channels", "fits"), [(3600, True), (3648, False)])
def test_int8_is_only_for_filters_whose_sums_fit_in_32_bits(channels, fits):
    nodes = Conv("stem", IMAGE, channels, 4, 4), Conv("out", "stem", 1, activation=None)
    assert can_quantize(Graph(nodes, ("out",))) == fits
