"""Plans of recurrent networks, forward and backward."""
