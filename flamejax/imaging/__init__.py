"""Images in memory: decoding photos, filters, optical flow and grids."""

from flamejax.imaging.photos import PhotoLike

__all__ = ["PhotoLike"]
