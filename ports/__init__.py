"""Convert official and custom StyleGAN2 checkpoints, without PyTorch or TensorFlow."""

from ports.check import check_model
from ports.checkpoints import port
from ports.official import install
from ports.perceptual import install_lpips
from ports.rosinality import export_model

__all__ = ["check_model", "export_model", "install", "install_lpips", "port"]
