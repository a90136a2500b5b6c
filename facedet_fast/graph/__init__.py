"""One description of a convolutional network, and what runs it.

`nodes` has the kinds of node and infers their shapes. Two sorts of graph are made of them.

An `image_graph` reads pixels: `module` builds it in torch, `folding` turns its trained tensors into
a plan, `cpu` (with `quantize`) and `gpu` run that, and `weights` stores the tensors.

A `tensor_graph` reads tensors: `fusion` shortens it, and `tensor_cpu` and `tensor_gpu` run it.

Only `module` and the GPU's runners import torch.
"""

from facedet_fast.graph.image_graph import Graph, Grid, Level
from facedet_fast.graph.nodes import IMAGE, Conv, ImageNode, MaxPool

__all__ = ["IMAGE", "Conv", "Graph", "Grid", "ImageNode", "Level", "MaxPool"]
