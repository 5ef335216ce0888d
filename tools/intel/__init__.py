"""Checks on Intel's own Level Zero driver, with simulated devices."""
