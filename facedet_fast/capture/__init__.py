"""Captures a module as a torch.fx graph that computes just what the module does, or says why not.

A trace alone misses much of what Python can do. Each file here closes one gap.

| File | Job |
|---|---|
| `copying` | A private copy in eval mode, with pruned and normalised weights worked out |
| `hazards` | What a trace would not see: hooks and patched methods |
| `tracing` | The graph, and a comparison of it with the module |
| `in_place` | Makes each in-place write an edge of the graph |
"""
