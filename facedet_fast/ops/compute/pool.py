"""Pooling through index tables, for `share_features`."""

from facedet_fast import _core
from facedet_fast.ops.arrays import Array
from facedet_fast.ops.backends.cpu import fill
from facedet_fast.ops.backends.gpu import kernel_module


def pool2d(
    backend: str, out: Array, input: Array, row_table: Array, column_table: Array, kind: str
) -> None:
    """The "max" or "sum" of channels_last images over [taps, outputs] tables. -1 is skipped."""
    if backend == "cpu":
        fill(_core.pool2d, out, (input, row_table, column_table), kind == "max")
    else:
        kernel_module("pool").pool2d(out, input, row_table, column_table, kind)
