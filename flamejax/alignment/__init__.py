"""Find the crop box of a photo or a video frame that is a model's input."""

from flamejax.alignment.align import AlignmentOptions, map_photos, unwrap_result

__all__ = ["AlignmentOptions", "map_photos", "unwrap_result"]
