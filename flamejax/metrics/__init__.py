"""Metrics for images and edits, and the FLAME paper's experiments."""

from flamejax.files.networks import load_judge, load_vgg
from flamejax.metrics.areas import Area, detail, ghosting, spill
from flamejax.metrics.evaluation import Evaluation, evaluate
from flamejax.metrics.frechet import frechet_distance
from flamejax.metrics.meter import Meter, Row
from flamejax.networks.classifier import AttributeClassifier, classify
from flamejax.networks.vgg import VGG, extract_vgg_features, lpips

__all__ = [
    "VGG",
    "Area",
    "AttributeClassifier",
    "Evaluation",
    "Meter",
    "Row",
    "classify",
    "detail",
    "evaluate",
    "extract_vgg_features",
    "frechet_distance",
    "ghosting",
    "load_judge",
    "load_vgg",
    "lpips",
    "spill",
]
