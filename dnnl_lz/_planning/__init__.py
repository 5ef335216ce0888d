"""Turns descriptors into launches of the shipped kernels. Shared by all primitives."""
