"""Batches of photos with bounded memory."""

from collections.abc import Iterable, Iterator

from flamejax.alignment.align import AlignedPhoto
from flamejax.fitting.fit import Fit

_MAX_BATCH_PIXELS = 100_000_000  # 400 MB in Pillow.


def batch_photos[Item](items: Iterable[Item], batch_size: int) -> Iterator[list[Item]]:
    """Yield lists of `batch_size` items, or fewer if they hold large photos or tuned generators."""
    batch: list[Item] = []
    pixel_count = 0
    for item in items:
        batch.append(item)
        if isinstance(item, Fit | AlignedPhoto):
            pixel_count += item.photo.pixels.width * item.photo.pixels.height
        is_tuned = isinstance(item, Fit) and item.tuned
        if len(batch) == batch_size or pixel_count >= _MAX_BATCH_PIXELS or is_tuned:
            yield batch
            batch, pixel_count = [], 0
    if batch:
        yield batch
