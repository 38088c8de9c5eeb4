"""Make image pairs, and learn directions and styles from them."""

from flamejax.learning.directions import (
    DirectionEstimate,
    learn_direction,
    learn_from_pairs,
    learn_from_text,
    learn_styles,
)
from flamejax.learning.locality import localize_direction
from flamejax.learning.pairs.generated import carried_pairs
from flamejax.learning.pairs.photos import photo_pairs
from flamejax.learning.pairs.reference import read_example
from flamejax.learning.pairs.sources import make_pairs
from flamejax.learning.pairs.text import text_pairs
from flamejax.learning.reference import learn_from_example
from flamejax.learning.report import report

__all__ = [
    "DirectionEstimate",
    "carried_pairs",
    "learn_direction",
    "learn_from_example",
    "learn_from_pairs",
    "learn_from_text",
    "learn_styles",
    "localize_direction",
    "make_pairs",
    "photo_pairs",
    "read_example",
    "report",
    "text_pairs",
]
