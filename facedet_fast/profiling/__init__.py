"""Measurements of this machine, the kernels and the detector, for reports and benchmarks."""
