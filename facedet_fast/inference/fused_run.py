"""Runs one plan on torch's tensors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from facedet_fast.graph.tensor_cpu import CpuTensorNetwork
from facedet_fast.graph.tensor_gpu import GpuTensorNetwork
from facedet_fast.graph.tensor_graph import TensorPlan
from facedet_fast.inference.layouts import LayoutRule, channels_last_results
from facedet_fast.ops.backends import Backend, choose_backend
from facedet_fast.ops.observers import has_own_dispatch
from facedet_fast.ops.runtime import get_instruction_set
from facedet_fast.ops.storage import is_readable

_MOST_SHAPES = 256


class _Prepared(NamedTuple):
    network: CpuTensorNetwork | GpuTensorNetwork
    sizes: Any
    outputs: list[tuple[tuple[int, ...], torch.memory_format]]


class FusedRun:
    """Consecutive layers as one call, which threads may share.

    Args:
        layouts: the memory format that torch gives each result.
        flat: for each output, whether torch sees it as [B,C].
        device: where the weights are.
    """

    def __init__(
        self,
        plan: TensorPlan,
        layouts: dict[str, LayoutRule],
        flat: list[bool],
        device: torch.device,
        backend: Backend,
    ) -> None:
        self.plan, self._layouts, self._flat = plan, layouts, flat
        self._device, self._backend = device, backend
        self._networks: dict[str, CpuTensorNetwork | GpuTensorNetwork] = {}
        self._prepared: dict[tuple[Any, ...], _Prepared] = {}

    def run(self, *inputs: Tensor) -> list[Tensor]:
        """Return the plan's outputs.

        Raises:
            ValueError: the plan does not fit these inputs, though torch might run them.
        """
        key: tuple[Any, ...] = (get_instruction_set(),)
        for tensor in inputs:
            if has_own_dispatch(torch, tensor) or not is_readable(tensor):
                raise ValueError("an input is no plain tensor")
            key += tensor.shape, tensor.stride(), tensor.dtype, tensor.device
        prepared = self._prepared.get(key)
        if prepared is None:
            if len(self._prepared) >= _MOST_SHAPES:
                self._prepared.clear()
            prepared = self._prepared[key] = self._prepare(inputs)
        outputs = [
            torch.empty(shape, dtype=torch.float32, device=self._device, memory_format=layout)
            for shape, layout in prepared.outputs
        ]
        images = [out if out.ndim == 4 else out.view(*out.shape, 1, 1) for out in outputs]
        prepared.network.run(inputs, images, prepared.sizes)
        return outputs

    def _prepare(self, inputs: tuple[Tensor, ...]) -> _Prepared:
        graph = self.plan.graph
        by_name, batch = dict(zip(graph.inputs, inputs, strict=True)), len(inputs[0])
        for name, tensor in by_name.items():
            expected = batch, graph.channels[name]
            if tensor.ndim != 4 or tensor.shape[:2] != expected or not tensor.numel():
                raise ValueError(f"an input is {list(tensor.shape)}, not [B,{expected[1]},H,W]")
            if (tensor.dtype, tensor.device) != (torch.float32, self._device):
                raise ValueError(f"an input is {tensor.dtype} on {tensor.device}")
        rows, columns = (
            graph.sides([tensor.shape[2 + axis] for tensor in inputs], axis) for axis in (0, 1)
        )
        channels_last = channels_last_results(self._layouts, by_name)
        outputs: list[tuple[tuple[int, ...], torch.memory_format]] = []
        for name, is_flat in zip(graph.outputs, self._flat, strict=True):
            shape = batch, graph.channels[name], rows[name], columns[name]
            is_last = channels_last[name] and not is_flat
            layout = torch.channels_last if is_last else torch.contiguous_format
            outputs.append((shape[:2] if is_flat else shape, layout))
        network = self._network(inputs[0])
        return _Prepared(network, network.sizes(rows, columns), outputs)

    def _network(self, input: Tensor) -> CpuTensorNetwork | GpuTensorNetwork:
        on_cpu = choose_backend("optimize_for_inference", input, self._backend) == "cpu"
        key = get_instruction_set() if on_cpu else "triton"
        if key not in self._networks:
            self._networks[key] = (
                CpuTensorNetwork(self.plan) if on_cpu else GpuTensorNetwork(self.plan, self._device)
            )
        return self._networks[key]
