"""Plans of convolutions and deconvolutions, forward and backward."""
