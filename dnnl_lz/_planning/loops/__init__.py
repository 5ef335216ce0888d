"""Launches of the loops to which most kernels supply only arithmetic."""
