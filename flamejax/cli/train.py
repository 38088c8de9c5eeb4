"""`python -m flamejax.train`: train a generator, an encoder, a classifier or a face parser."""

from flamejax import load
from flamejax.cli import command
from flamejax.cli.runs import TrainingOptions
from flamejax.networks import ParserConfig
from flamejax.training import (
    EncoderRecipe,
    GeneratorRecipe,
    load_discriminator,
    train_encoder,
    train_generator,
    train_judge,
    train_parser,
)


def run_generator_training(
    job: TrainingOptions,
    recipe: GeneratorRecipe,
    start: str | None = None,
    discriminator_from: str | None = None,
) -> None:
    """Train a StyleGAN2 generator, from scratch or from a pretrained model.

    Args:
        start: A model or a checkpoint to fine-tune. The result keeps its edits and encoder.
        discriminator_from: Another model or run, whose discriminator is the initial one.
    """
    with job.open_run() as (data, run):
        model = load(start) if start else None
        discriminator = load_discriminator(discriminator_from) if discriminator_from else None
        train_generator(data, run, recipe, start=model, discriminator=discriminator)


def run_encoder_training(
    job: TrainingOptions, recipe: EncoderRecipe, model: str, encoder_from: str | None = None
) -> None:
    """Train a masked encoder for a model's generator, or fine-tune the model's encoder.

    Args:
        model: A name or a directory. The result is a copy with the trained encoder.
        encoder_from: Start from this model's encoder, which needs far fewer steps.
    """
    with job.open_run() as (data, run):
        source_model = load(encoder_from) if encoder_from else None
        train_encoder(load(model), data, run, recipe, encoder_from=source_model)


def run_classifier_training(job: TrainingOptions, learning_rate: float = 0.002) -> None:
    """Train the attribute classifier that measures edits, on aligned faces with a label table."""
    with job.open_run(labeled=True) as (data, run):
        train_judge(data, run, learning_rate=learning_rate)


def run_parser_training(
    job: TrainingOptions, config: ParserConfig, learning_rate: float = 0.003
) -> None:
    """Train a face parser, on aligned faces with CelebAMask-HQ's masks."""
    with job.open_run_with_masks() as (data, run):
        train_parser(data, run, config=config, learning_rate=learning_rate)


def main(args: list[str] | None = None) -> None:
    command.run_command(
        {
            "generator": run_generator_training,
            "encoder": run_encoder_training,
            "judge": run_classifier_training,
            "parser": run_parser_training,
        },
        "flamejax.train",
        args,
    )
