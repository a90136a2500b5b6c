"""Narrows inner layers of a single-stage model, so that a short fine-tuning makes up the loss.

python scripts/prune.py WEIGHTS OUT PHOTOGRAPHS early32_inner=48 stage32_inner=48

Channels go one at a time, the cheapest first. The layer that read them takes each one's best linear
estimate from those that stay, as in Optimal Brain Surgeon (Hassibi and Stork, 1993).
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from facedet_fast.datasets import read_negatives
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import read_weights, write_weights
from facedet_fast.graph.nodes import inputs_of
from facedet_fast.images import load_pixels

MOST_PHOTOGRAPHS = 300
DAMPING = 1e-3  # of the mean variance, so that a silent channel leaves an inverse


@torch.no_grad()
def gram_matrices(
    network: SingleStageNetwork, names: list[str], folder: Path
) -> dict[str, np.ndarray]:
    """Return the products of each named node's channels, summed over the photographs' cells."""
    photographs, grams = read_negatives(folder), dict.fromkeys(names, np.zeros(()))
    for photograph in photographs[:: -(-len(photographs) // MOST_PHOTOGRAPHS)]:
        pixels = torch.tensor(load_pixels(photograph.path)).permute(2, 0, 1)
        features = network.features(pixels[None].float())
        for name in names:
            cells = features[name][0].flatten(1).double().numpy()
            grams[name] = grams[name] + cells @ cells.T
    return grams


def narrowed(
    reader: np.ndarray, gains: np.ndarray, gram: np.ndarray, count: int
) -> tuple[list[int], np.ndarray]:
    """Return the `count` input channels to keep, and the kernel `reader` [O,I,K,K] for them.

    `gains` [O] are what BatchNorm multiplies its outputs by.
    """
    inverse = np.linalg.inv(gram + DAMPING * gram.diagonal().mean() * np.eye(len(gram)))
    kernel, kept = reader.astype(np.float64), list(range(len(gram)))
    while len(kept) > count:
        costs = np.einsum("o,oiyx->i", gains**2, kernel**2)[kept] / inverse.diagonal()[kept]
        gone = kept.pop(int(costs.argmin()))
        shares = inverse[gone] / inverse[gone, gone]
        kernel = kernel - kernel[:, gone, None] * shares[:, None, None]
        inverse = inverse - np.outer(inverse[:, gone], shares)
    return kept, kernel[:, kept].astype(reader.dtype)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("out", type=Path)
    parser.add_argument("photographs", type=Path, help="a folder of typical ones")
    parser.add_argument("widths", nargs="+", metavar="NODE=CHANNELS")
    arguments = parser.parse_args(argv)
    widths = {name: int(count) for name, count in (one.split("=") for one in arguments.widths)}
    weights = read_weights(arguments.weights)
    network, tensors = load_network(weights), dict(weights.tensors)
    assert isinstance(network, SingleStageNetwork)
    graph = network.graph
    readers = {name: [n.name for n in graph.nodes if name in inputs_of(n)] for name in widths}
    if any(len(found) != 1 or found[0] in widths for found in readers.values()):
        parser.error("each node must be read by one other, which keeps its width")
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists")

    for name, gram in gram_matrices(network, list(widths), arguments.photographs).items():
        (reader,) = readers[name]
        variances = tensors[f"{reader}.norm.running_var"]
        gains = tensors[f"{reader}.norm.weight"] / np.sqrt(variances + 1e-5)
        kernel = f"{reader}.conv.weight"
        kept, tensors[kernel] = narrowed(tensors[kernel], gains, gram, widths[name])
        for key, value in tensors.items():
            if key.startswith(f"{name}.") and value.ndim:
                tensors[key] = value[kept]
    nodes = tuple(
        n._replace(channels=widths[n.name]) if n.name in widths else n for n in graph.nodes
    )
    model = replace(network.model, graph=replace(graph, nodes=nodes))
    write_weights(arguments.out, model.header(), tensors)


if __name__ == "__main__":
    main()
