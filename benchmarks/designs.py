"""Trains networks of about equal arithmetic, and compares them on held-out photographs.

python -m benchmarks.designs LABELS IMAGES [--device cuda --batch-size 128] [--steps 1500]
"""

import argparse
import time
from pathlib import Path

import torch

from facedet_fast.datasets import hold_out, read_dataset
from facedet_fast.detector.architecture import default_model, model_on, residual_block
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.graph import IMAGE, Conv
from facedet_fast.training.loop import train_round
from facedet_fast.training.optimizer import LEARNING_RATE, Optimizer
from facedet_fast.training.single_stage_task import BATCH_SIZE, SingleStageTask
from facedet_fast.training.steps import fastest_step
from facedet_fast.training.working_set import DataSet, WorkingSet, read_scenes

# More than training holds out, as designs differ by little.
HELD_OUT_SHARE = 0.2
VGA_PIXELS = 640 * 480


def network_of(stride4, *stages):
    """`stages` give strides 8, 16 and 32 their channels, and their blocks' inner channels."""
    nodes, ends = list(stride4), []
    for stride, (channels, *inners) in zip((8, 16, 32), stages, strict=True):
        nodes.append(Conv(f"down{stride}", nodes[-1].name, channels, stride=2))
        for nth, inner in enumerate(inners):
            nodes += residual_block(f"stage{stride}_{nth}", nodes[-1].name, channels, inner)
        ends.append(nodes[-1].name)
    return model_on(nodes, *ends, landmarks=True)


def stem(channels):
    return Conv("stem", IMAGE, channels, kernel=4, stride=4)


# The default is weakest on small faces, so the others move arithmetic to strides 4 and 8.
DESIGNS = {
    "default": default_model(landmarks=True),
    "deep at 8": network_of([stem(32)], (48, 32, 32), (64, 64, 64), (96, 64, 64)),
    "wide at 8": network_of([stem(48)], (64, 32), (96, 48), (96, 64, 64)),
    "3x3 at 4": network_of([stem(32), Conv("fine", "stem", 16)], (48, 48), (96, 64), (96, 64, 64)),
    "wide stem": network_of(
        [stem(64), Conv("fine", "stem", 32, kernel=1)], (48, 48), (96, 64), (96, 64, 64)
    ),
}


def multiply_adds_a_pixel(graph):
    grids = graph.grids
    return sum(
        node.kernel**2 * grids[node.input].channels * node.channels / grids[node.name].stride ** 2
        for node in graph.nodes
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("images", type=Path, nargs="?")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch-size", type=int, default=BATCH_SIZE)
    parser.add_argument("--steps", type=int, default=1500)
    arguments = parser.parse_args()
    training, held_out = hold_out(
        read_dataset(arguments.labels, arguments.images), HELD_OUT_SHARE, 1
    )
    working_set, validation = WorkingSet([DataSet(training)]), read_scenes(held_out)
    for name, model in DESIGNS.items():
        torch.manual_seed(0)
        network = SingleStageNetwork(model).to(arguments.device, memory_format=torch.channels_last)
        task = SingleStageTask(network, working_set, validation, arguments.batch_size)
        step = fastest_step(task, Optimizer(network, LEARNING_RATE, arguments.steps))
        start = time.monotonic()
        loss = train_round(task, step, range(arguments.steps), seed=1)
        seconds, millions = time.monotonic() - start, multiply_adds_a_pixel(model.graph) / 1e6
        cost = f"{VGA_PIXELS * millions:.0f} million multiply-adds at 640x480"
        print(f"{name}: {cost}, loss {loss:.4f} in {seconds:.0f} s, {task.validate().summary}")


if __name__ == "__main__":
    main()
