"""Each op on checked, readable arrays: allocate the result, and run the kernel of a backend.

A function that `library` registers has the name and the arguments of its op in `torch.ops`.
"""

from collections.abc import Callable
from typing import Any, Protocol

from facedet_fast.ops.arrays import Array


class Plan(Protocol):
    """A call whose geometry is worked out, for arrays of one shape and memory format."""

    op: str  # its name in `torch.ops.facedet_fast`
    rank: int  # of the first array, with its batch dimension
    backend: str | None
    options: tuple[Any, ...]  # the op's arguments after the arrays

    @property
    def run(self) -> Callable[..., Array]:
        """Computes the result from the arrays alone."""
