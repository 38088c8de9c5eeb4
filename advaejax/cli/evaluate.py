"""`python -m advaejax.evaluate`: measure classification, reconstruction and attribute editing."""

from pathlib import Path

from advaejax.evaluation import ATTRIBUTES, measure
from advaejax.files import load
from flamejax.cli import command
from flamejax.cli.tables import check_evaluation, write_evaluation
from flamejax.data import open_dataset
from flamejax.metrics import load_judge


def run_evaluation(
    test: list[str],
    models: tuple[str, ...] = ("faces",),
    attributes: tuple[str, ...] = ATTRIBUTES,
    values: tuple[float, ...] = (1, 2),
    judge: Path | None = None,
    out: Path = Path("evaluation"),
) -> None:
    """Write tables.md, and sheet.png with a row of each attribute sweep for each model.

    Args:
        test: Aligned faces with a label table. For CelebA, the test split is used.
        models: Names or directories, such as faces and an AC-VAE's.
        attributes: Each is set in the faces that do not have it.
        values: The values to set each attribute to.
        judge: The independent classifier that scores the edits. By default, the bundled one.
        out: The output directory.
    """
    check_evaluation(out)
    vaes = {name: load(name) for name in models}
    dataset = open_dataset(test, labelled=True, split="test")
    evaluation = measure(vaes, dataset, attributes, values, load_judge(judge) if judge else None)
    write_evaluation(out, evaluation)


def main(args: list[str] | None = None) -> None:
    command.run_command(run_evaluation, "advaejax.evaluate", args)
