"""Train the attribute classifier."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from flamejax.errors import InputError
from flamejax.files.networks import CLASSIFIER_FORMAT
from flamejax.networks.classifier import AttributeClassifier, classify, init_classifier
from flamejax.training.batches import Data, make_image_batches
from flamejax.training.loop import train
from flamejax.training.tasks import SHORT_HALF_LIFE, Metrics, Run, StepContext, Task, adam
from flamejax.typechecks import check_types


@check_types
def train_judge(
    data: Data, run: Run = Run(), *, learning_rate: float = 0.002
) -> AttributeClassifier:
    """Train the attribute classifier that evaluates edits, at 64 px.

    Args:
        data: Aligned faces with labels. Each label becomes an output.
        run: The step count, the batch size and the output directory.
        learning_rate: Adam's peak learning rate.

    Returns:
        The classifier, with the moving average of its weights.

    Raises:
        InputError: If `data` has no labels or `learning_rate` is outside [0, 1], and as
            `make_image_batches` and `train` do.
    """
    batches = make_image_batches(data, 64, run)
    if not (attributes := tuple(batches.labels)):
        raise InputError("The attribute classifier needs `data` with labels.")

    def compute_loss(
        params: AttributeClassifier, frozen_params: None, batch: Any, step: StepContext
    ) -> tuple[jax.Array, Metrics]:
        logits = classify(params, batch["images"])
        labels = jnp.stack([batch["labels"][name] > 0 for name in attributes], 1)
        accuracy = jnp.mean((logits > 0) == labels, 1)
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean(1), {"accuracy": accuracy}

    task = Task(
        init_classifier(jax.random.key(run.seed), attributes),
        compute_loss,
        adam(learning_rate, run.length),
        half_life=SHORT_HALF_LIFE,
        save=CLASSIFIER_FORMAT.save,
        settings={"network": "judge", "attributes": attributes, "learning_rate": learning_rate},
    )
    return jax.device_put(train(task, batches, run))
