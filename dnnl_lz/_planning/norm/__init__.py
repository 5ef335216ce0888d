"""Plans of the normalizations and of softmax."""
