"""An attribute classifier, to evaluate edits and to label generated faces for learning edits."""

import jax
from flax import struct
from jax.typing import ArrayLike

from flamejax.networks.encoder import Encoder, encode, init_encoder
from flamejax.networks.resnet import ResNetConfig
from flamejax.networks.summary import summarize_network
from flamejax.typechecks import check_types


class AttributeClassifier(struct.PyTreeNode):
    """A small ResNet encoder whose output is `(attributes, 1)`: one logit per attribute."""

    attributes: tuple[str, ...] = struct.field(pytree_node=False)
    network: Encoder

    __repr__ = summarize_network


def init_classifier(key: jax.Array, attributes: tuple[str, ...]) -> AttributeClassifier:
    config = ResNetConfig((len(attributes), 1), widths=(32, 64, 128), depths=(1, 1, 1), size=64)
    return AttributeClassifier(attributes, init_encoder(key, config))


@check_types
def classify(judge: AttributeClassifier, images: ArrayLike) -> jax.Array:
    """Predict the attributes of aligned images.

    Args:
        judge: The classifier.
        images: Floats `(..., size, size, 3)` of any resolution, which are clipped to [-1, 1].

    Returns:
        Logits `(..., attributes)`. Positive means present.

    Raises:
        InputError: If `images` does not have that shape.
    """
    return encode(judge.network, jax.numpy.clip(images, -1, 1))[..., 0]
