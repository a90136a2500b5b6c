"""The optimiser and its schedule."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from facedet_fast.training.muon import Muon

LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.05
_WARM_UP_STEPS = 300
# The rate is constant before this last part of a run, so until then a run can be lengthened.
_DECAY_SHARE = 0.6
_FROZEN_SHARE, _PRETRAINED_RATE = 0.1, 0.1


class Optimizer:
    """Muon for the hidden convolutions, and AdamW for the rest.

    The layers named in `pretrained` are frozen at first, and then learn at a tenth of the rate.
    """

    def __init__(
        self, network: nn.Module, rate: float, total_steps: int, pretrained: Collection[str] = ()
    ) -> None:
        self._rate, self._total_steps = rate, total_steps
        muon, adam = [], []
        for name, parameter in network.named_parameters():
            group = {"pretrained": name.split(".")[0] in pretrained}
            if parameter.ndim == 4 and min(parameter.shape[:2]) >= 16:
                muon.append(group | {"params": [parameter]})
            else:
                decay = _WEIGHT_DECAY if parameter.ndim > 1 else 0.0
                adam.append((group["pretrained"], decay, parameter))
        adam_groups = [
            {"params": [p for *key, p in adam if key == [old, decay]], "pretrained": old}
            | {"weight_decay": decay}
            for old, decay in sorted({entry[:2] for entry in adam})
        ]
        self._parts = [
            Muon(muon, rate, _WEIGHT_DECAY),
            torch.optim.AdamW(adam_groups, betas=(0.9, 0.99), fused=True),
        ]

    def step(self, number: int) -> None:
        """Apply the gradients of the run's step `number`, counted from 0."""
        total = self._total_steps
        warm_up = (number + 1) / min(_WARM_UP_STEPS, 0.1 * total)
        rate = self._rate * min(1.0, warm_up, (total - number) / (_DECAY_SHARE * total))
        pretrained_rate = rate * _PRETRAINED_RATE * (number >= _FROZEN_SHARE * total)
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = pretrained_rate if group["pretrained"] else rate
            part.step()

    def state(self) -> dict[str, Tensor]:
        """Return the momenta, as a flat mapping that safetensors can hold."""
        return {
            f"{nth}.{index}.{name}": value
            for nth, part in enumerate(self._parts)
            for index, entry in part.state_dict()["state"].items()
            for name, value in entry.items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Undo `state`."""
        wholes = [part.state_dict() for part in self._parts]
        for key, value in state.items():
            nth, index, name = key.split(".")
            whole = wholes[int(nth)]
            parameter = [p for g in self._parts[int(nth)].param_groups for p in g["params"]]
            # The fused step reads each momentum in its parameter's memory order.
            laid_out = torch.empty_like(parameter[int(index)]).copy_(value) if value.ndim else value
            whole["state"].setdefault(int(index), {})[name] = laid_out
        for part, whole in zip(self._parts, wholes, strict=True):
            part.load_state_dict(whole)
