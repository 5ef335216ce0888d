"""oneDNN's deep-learning primitives for Python, straight on the Level Zero driver API."""

__version__ = "0.1.0"
