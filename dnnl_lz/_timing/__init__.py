"""Timing work on a device, and its copy bandwidth: what the profiler and the benchmarks share."""
