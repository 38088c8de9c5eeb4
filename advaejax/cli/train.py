"""`python -m advaejax.train`: train AD-VAE, its drawing model, or the AC-VAE baseline."""

from functools import partial

import tyro

from advaejax.training import VAERecipe, train_vae
from flamejax.cli import command
from flamejax.cli.runs import TrainingOptions


def run_training(
    job: TrainingOptions,
    recipe: VAERecipe,
    alpha: tuple[str, ...] = (),
    sigma: tuple[str, ...] = (),
) -> None:
    """Train on aligned faces with a label table. CelebA's test split is excluded.

    Args:
        alpha: The weight of z_y's KL terms: a number for all, and NAME=NUMBER for one attribute.
        sigma: The standard deviation of z_y's prior, in the same form as --alpha.
    """
    alphas = command.parse_named_values("--alpha", alpha)
    sigmas = command.parse_named_values("--sigma", sigma)
    with job.open_run(labeled=True, split="train+validation") as (data, run):
        train_vae(data, run, recipe, alpha=alphas, sigma=sigmas)


PRESETS = {
    "small": partial(
        run_training,
        job=TrainingOptions(data=tyro.MISSING, steps=4200, batch=48),
        recipe=VAERecipe(),
    ),
    "paper": partial(
        run_training,
        job=TrainingOptions(data=tyro.MISSING, steps=70_000, batch=128),
        recipe=VAERecipe(widths=(512, 256, 128, 64), learning_rate=0.001),
    ),
}


def main(args: list[str] | None = None) -> None:
    command.run_command(PRESETS, "advaejax.train", args)
