"""Plans of resampling."""
