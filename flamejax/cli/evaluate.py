"""`python -m flamejax.evaluate`: run the FLAME paper's experiments on a model."""

from pathlib import Path

from flamejax import metrics
from flamejax.cli import command
from flamejax.cli.models import choose_model
from flamejax.cli.plans import find_direction, list_direction_files
from flamejax.cli.tables import check_evaluation, write_evaluation
from flamejax.data.masks import Segmented
from flamejax.errors import InputError
from flamejax.learning.locality import LOCALIZATION_STEPS


def run_evaluation(
    model: str | None = None,
    edits: tuple[str, ...] = ("smile", "pose", "age"),
    out: Path = Path("evaluation"),
    samples: int = 1000,
    success: float = 0.7,
    masks: Path | None = None,
    draws: int = 5,
    localize: int = LOCALIZATION_STEPS,
    judge: Path | None = None,
    fid: bool = False,
    seed: int = 0,
) -> None:
    """Measure edits and styles on generated images. Writes tables.md and sheet.png.

    Fréchet distances on VGG16's features are included once `python -m ports lpips` has run.

    Args:
        model: A name or a directory. By default, the model that matches the given files' latent
            space, or faces-128.
        edits: The model's edits, or direction files named after their attributes. Each is measured
            alone, and then all in this order.
        out: The output directory.
        samples: The number of images to edit.
        success: The success rate to which each method's strength is calibrated.
        masks: CelebAMask-HQ, for the experiments on pairs. Without it, they cover only the edits
            that need no masks, such as pose.
        draws: The number of independent sets of pairs for each edit. 0 skips those experiments.
        localize: Steps of localization, in the experiment on pairs that compares its result with
            the paper's direction. 0 skips it.
        judge: An attribute classifier from `flamejax.train judge`. By default, the bundled one for
            a face model.
        fid: Add FID on Inception features, which needs the extra [fid].
        seed: The random seed for the images and the pairs.
    """
    if len({Path(name).stem.casefold() for name in edits}) < len(edits):
        raise InputError("Two of --edits have the same name. Rename one of the files.")
    command.reject_options("with --draws 0", masks=masks and not draws)
    loaded_model = choose_model(model, list_direction_files(edits))
    check_evaluation(out)
    evaluation = metrics.evaluate(
        loaded_model,
        {Path(name).stem: find_direction(loaded_model, name) for name in edits},
        samples=samples,
        success=success,
        masks=Segmented(masks) if masks else None,
        draws=draws,
        localize=localize,
        judge=metrics.load_judge(judge) if judge else None,
        fid=fid,
        seed=seed,
    )
    write_evaluation(out, evaluation)


def main(args: list[str] | None = None) -> None:
    command.run_command(run_evaluation, "flamejax.evaluate", args)
