"""One description of a convolutional network, and what runs it.

`nodes` describes a network and infers its shapes, and `module` builds it in torch. `folding` turns
its trained tensors into a plan, which `cpu` (with `quantize`) and `gpu` run. `weights` stores them.
Only `module` and `gpu` import torch.
"""

from facedet_fast.graph.nodes import IMAGE, Conv, Graph, Grid, Level, MaxPool, Node

__all__ = ["IMAGE", "Conv", "Graph", "Grid", "Level", "MaxPool", "Node"]
