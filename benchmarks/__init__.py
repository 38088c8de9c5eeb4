"""The commands that measure the figures in `docs/`. They run from a checkout, not an install."""
