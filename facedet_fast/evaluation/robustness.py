"""How small a change hides a face from the window classifier, and whether blurring prevents it."""

import copy
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from facedet_fast.evaluation.rates import confidence_interval
from facedet_fast.evaluation.robustness_attacks import Classifier, blur, fgsm, pgd, random_noise
from facedet_fast.evaluation.robustness_windows import FaceWindows
from facedet_fast.ops.modules import swap_convolutions

ATTACKS = "noise", "fgsm", "pgd"
THRESHOLD = 0.5
_SWEEP = 1, 2, 4, 8, 16
_EXAMPLES = 6
_BATCH = 256


@dataclass(frozen=True)
class Outcome:
    """An attack's effect on the windows that score as faces without it. None if there are none."""

    windows: int
    success_rate: float | None = None  # the share that no longer scores as a face
    interval: tuple[float, float] | None = None  # 95%, where there are several photographs
    linf: float | None = None  # the largest change, on a scale of 0 to 1
    mean_perturbation: float | None = None
    confidence_before: float | None = None
    confidence_after: float | None = None


@dataclass(frozen=True)
class Robustness:
    """Each dictionary holds an entry for each of `ATTACKS`."""

    windows: int
    photographs: int
    epsilon: float
    direct: dict[str, Outcome]
    transfer: dict[str, Outcome]  # the same perturbations, shown to the second model
    blur_unaware: dict[str, Outcome]  # the same perturbations, blurred before they are scored
    blur_aware: dict[str, Outcome]  # perturbations made with the gradient through the blur
    by_epsilon: dict[int, dict[str, float | None]]  # direct success rates, by levels out of 255


@dataclass(frozen=True)
class Examples:
    """A few windows and their scores, under "clean" and under each of `ATTACKS`."""

    pixels: dict[str, Tensor]
    scores: dict[str, Tensor]


def measure_robustness(
    network: nn.Module, second: nn.Module, faces: FaceWindows, levels: int = 8, seed: int = 0
) -> tuple[Robustness, Examples]:
    """Attack `network`, changing no value by more than `levels` out of 255."""
    model, other = _on_our_convolutions(network), _on_our_convolutions(second)
    clean = faces.pixels

    def defended(windows: Tensor) -> Tensor:
        return model(blur(windows))

    @cache
    def clean_scores(judge: Classifier) -> Tensor:
        return scores(judge, clean)

    def judged(judge: Classifier, attacked: dict[str, Tensor]) -> dict[str, Outcome]:
        return {
            name: outcome(faces, windows, clean_scores(judge), scores(judge, windows))
            for name, windows in attacked.items()
        }

    accepted = (clean_scores(model) > THRESHOLD).nonzero()[:, 0]
    if not len(accepted):
        raise ValueError(f"the classifier takes none of the {len(clean)} windows for a face")
    attacked = attack(model, clean, levels, seed)
    by_epsilon = {}
    for size in sorted({*_SWEEP, levels}):
        outcomes = judged(model, attacked if size == levels else attack(model, clean, size, seed))
        by_epsilon[size] = {name: one.success_rate for name, one in outcomes.items()}
    result = Robustness(
        windows=len(clean),
        photographs=len(np.unique(faces.photographs)),
        epsilon=levels / 255,
        direct=judged(model, attacked),
        transfer=judged(other, attacked),
        blur_unaware=judged(defended, attacked),
        blur_aware=judged(defended, attack(defended, clean, levels, seed)),
        by_epsilon=by_epsilon,
    )
    shown = accepted[torch.linspace(0, len(accepted) - 1, _EXAMPLES).long()].unique()
    pixels = {name: windows[shown] for name, windows in ({"clean": clean} | attacked).items()}
    return result, Examples(pixels, {name: scores(model, one) for name, one in pixels.items()})


def attack(classifier: Classifier, windows: Tensor, levels: int, seed: int) -> dict[str, Tensor]:
    """Return `windows` under each of `ATTACKS`, rounded to 8 bits as a saved picture would be."""
    generator = torch.Generator().manual_seed(seed)
    epsilon, batches = levels / 255, windows.split(_BATCH)
    attacked = {
        "noise": [random_noise(batch, epsilon, generator) for batch in batches],
        "fgsm": [fgsm(classifier, batch, epsilon) for batch in batches],
        "pgd": [pgd(classifier, batch, epsilon, generator) for batch in batches],
    }
    return {name: torch.cat(parts).mul(255).round() / 255 for name, parts in attacked.items()}


@torch.no_grad()
def scores(classifier: Classifier, windows: Tensor) -> Tensor:
    """Return each window's face score, from 0 to 1."""
    return torch.cat([classifier(batch)[:, 0] for batch in windows.split(_BATCH)]).sigmoid()


def outcome(faces: FaceWindows, attacked: Tensor, before: Tensor, after: Tensor) -> Outcome:
    """Summarise an attack from the scores `before` and `after` it."""
    accepted = before > THRESHOLD
    if not accepted.any():
        return Outcome(windows=0)
    hidden = (after[accepted] <= THRESHOLD).numpy()
    photographs = faces.photographs[accepted.numpy()]
    change = (attacked - faces.pixels)[accepted].abs()
    return Outcome(
        windows=len(hidden),
        success_rate=float(hidden.mean()),
        interval=confidence_interval(hidden, photographs) if np.ptp(photographs) else None,
        linf=change.max().item(),
        mean_perturbation=change.mean().item(),
        confidence_before=before[accepted].mean().item(),
        confidence_after=after[accepted].mean().item(),
    )


def _on_our_convolutions(network: nn.Module) -> nn.Module:
    return swap_convolutions(copy.deepcopy(network)).eval().requires_grad_(False)
