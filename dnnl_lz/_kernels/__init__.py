"""The shipped kernels: their manifest, targets, plans, caches and compiler."""
