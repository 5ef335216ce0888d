"""Plans of fused attention."""
