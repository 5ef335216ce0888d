"""Plans of the primitives that take, give or follow places along an axis."""
