"""The optimiser and its schedule."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from facedet_fast.training.muon import Muon

LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.05
_WARM_UP_STEPS = 300
# As many steps as the momenta remember.
_STAGE_WARM_UP_STEPS = 20
# The rate is constant before this last part of a run, so until then a run can be lengthened.
_DECAY_SHARE = 0.6
_FROZEN_SHARE, _PRETRAINED_RATE = 0.1, 0.1


class Optimizer:
    """Muon for the hidden convolutions, and AdamW for the rest.

    The layers named in `pretrained` are frozen at first, and then learn at a tenth of the rate.
    A stage that starts at `first_step` of the schedule has no momenta, and warms up briefly again.
    """

    def __init__(
        self,
        network: nn.Module,
        rate: float,
        total_steps: int,
        pretrained: Collection[str] = (),
        first_step: int = 0,
    ) -> None:
        self._rate, self._total_steps, self._first_step = rate, total_steps, first_step
        device = next(network.parameters()).device
        # Tensors, so that a recorded step reads the rates of the step that replays it.
        self._new_rate, self._pretrained_rate = torch.zeros(2, device=device)
        muon = []
        adam: dict[tuple[bool, float], list[Tensor]] = defaultdict(list)
        for name, parameter in network.named_parameters():
            is_pretrained = name.split(".")[0] in pretrained
            if parameter.ndim == 4 and min(parameter.shape[:2]) >= 16:
                muon.append({"params": [parameter], "pretrained": is_pretrained})
            else:
                decay = _WEIGHT_DECAY if parameter.ndim > 1 else 0.0
                adam[is_pretrained, decay].append(parameter)
        adam_groups = [
            {
                "params": adam[is_pretrained, decay],
                "pretrained": is_pretrained,
                "weight_decay": decay,
            }
            for is_pretrained, decay in sorted(adam)
        ]
        self._parts = [
            Muon(muon, rate, _WEIGHT_DECAY),
            torch.optim.AdamW(adam_groups, betas=(0.9, 0.99), fused=True),
        ]

    def rate_at(self, number: int) -> float:
        """Return the learning rate of the schedule's step `number`, counted from 0."""
        total = self._total_steps
        warm_up = (number + 1) / min(_WARM_UP_STEPS, 0.1 * total)
        rate = self._rate * min(1.0, warm_up, (total - number) / (_DECAY_SHARE * total))
        if self._first_step:
            rate *= min(1.0, (number - self._first_step + 1) / _STAGE_WARM_UP_STEPS)
        return rate

    def go_to(self, number: int) -> None:
        """Take up the rates of the run's step `number`, counted from 0."""
        rate = self.rate_at(number)
        is_frozen = number < _FROZEN_SHARE * self._total_steps
        self._new_rate.fill_(rate)
        self._pretrained_rate.fill_(0.0 if is_frozen else rate * _PRETRAINED_RATE)

    def step(self) -> None:
        """Apply the gradients."""
        is_recorded = self._new_rate.is_cuda and torch.cuda.is_current_stream_capturing()
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = self._pretrained_rate if group["pretrained"] else self._new_rate
                group["capturable"] = is_recorded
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
