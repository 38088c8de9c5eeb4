"""Transfer the change between two renderings to the photo that they were fitted to."""

from flamejax.compositing.regions import EditSegmentation, make_region_mask
from flamejax.compositing.renderings import Renderings

__all__ = ["EditSegmentation", "Renderings", "make_region_mask"]
