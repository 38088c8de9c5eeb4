"""Datasets, their label tables and their masks."""

from flamejax.data.class_maps import make_class_map
from flamejax.data.datasets import Dataset, open_dataset
from flamejax.data.masks import Segmented

__all__ = ["Dataset", "Segmented", "make_class_map", "open_dataset"]
