"""Plans of element-wise functions and operations."""
