"""Whole networks on the compiled kernels, without leaving PyTorch.

`forward` traces a module when it is called. `program` divides the trace into runs, by the rules in
`layers` and `views`, which fill a `builder`. A `fused_run` calls the graph's runners.
"""

from facedet_fast.inference.optimize import optimize_for_inference

__all__ = ["optimize_for_inference"]
