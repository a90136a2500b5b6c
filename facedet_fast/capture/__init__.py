"""Captures a module as a torch.fx graph that computes just what the module does, or says why not.

A trace alone misses much of what Python can do. A graph for one shape of input can be compared with
its module. One for any input cannot, so there the Python itself is watched.

| File | Job |
|---|---|
| `copying` | A private copy in eval mode, with pruned and normalised weights worked out |
| `hazards` | What a trace would not see: hooks and patched methods |
| `operations` | What a recorded call returns, and what it changes |
| `tracing` | The graph for one shape, and a comparison of it with the module |
| `in_place` | Makes each in-place write an edge of that graph |
| `recording` | The graph for any shape |
| `purity` | Stops Python with effects that such a graph would lack |
| `bytecode` | Finds those effects in a function, before it runs |
| `snapshot` | Tells when such a graph is out of date |
"""
