"""AD-VAE's commands."""
