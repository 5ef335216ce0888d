"""One module for each operation: its tensors, byte count, primitives and reference."""
