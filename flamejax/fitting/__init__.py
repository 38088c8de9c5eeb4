"""Fit latent codes to photos and video frames, and cache the fits."""
