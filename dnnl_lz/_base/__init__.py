"""What every layer may use: checks of arguments, and a cache."""
