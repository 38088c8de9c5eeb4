"""File formats: models, networks, directions, latent codes, videos, and third-party files."""

from flamejax.files.checkpoints import resolve_model
from flamejax.files.networks import NetworkFormat

__all__ = ["NetworkFormat", "resolve_model"]
