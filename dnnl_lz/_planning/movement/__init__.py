"""Plans that move, convert or add up whole tensors."""
