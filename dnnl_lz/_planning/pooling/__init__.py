"""Plans of pooling."""
