"""The ops, in three layers with a file for each op in each. Imports run downwards.

| Layer | Job |
|---|---|
| `nms`, `iou`, `formats`, `conv`, `columns` | The public functions, which check their arguments |
| `library` | Registration with torch: schema, fake tensors, batching and gradient |
| `compute` | Allocates the result, and runs the kernel of a backend |

`dispatch` passes a checked call down. It skips `library` unless torch has to see the call.
"""
