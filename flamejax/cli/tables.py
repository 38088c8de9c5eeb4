"""Format and write results as Markdown tables."""

import re
from collections.abc import Sequence
from pathlib import Path

from flamejax.files.atomic import SIGNATURE, check_outputs, write_atomically
from flamejax.files.images import check_grid_path, write_image
from flamejax.metrics import Evaluation, Row

_FORMATS = {
    **dict.fromkeys(("Accuracy", "Drift", "Guessing the majority"), ".1%"),
    **dict.fromkeys(("Cosine", "Variety"), ".3f"),
    **dict.fromkeys(("Pairs", "Set to"), "g"),
    "Squared error": ".4f",
    "Success": ".0%",
}


def _format_cell(column: str, value: str | float) -> str:
    return value if isinstance(value, str) else format(value, _FORMATS.get(column, ".2f"))


def format_table(rows: Sequence[Row]) -> str:
    """Format `rows` with a column for every key. Markdown syntax in cells is escaped."""
    columns = list(dict.fromkeys(key for row in rows for key in row))

    def format_row(cells: Sequence[str]) -> str:
        normalized = (" ".join(cell.split()) for cell in cells)
        escaped = (
            re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", x) for x in normalized
        )
        return f"| {' | '.join(escaped)} |"

    body = [
        format_row([_format_cell(column, row.get(column, "")) for column in columns])
        for row in rows
    ]
    return "\n".join([format_row(columns), "|---" * len(columns) + "|", *body])


def check_evaluation(directory: Path) -> None:
    """Raise `InputError`, before any work, if `write_evaluation` must not write in `directory`."""
    check_outputs([directory / "tables.md", directory / "sheet.png"])
    check_grid_path(directory / "sheet.png")


def write_evaluation(directory: Path, evaluation: Evaluation) -> None:
    """Write the image grid, and write and print the non-empty tables."""
    write_image(directory / "sheet.png", evaluation.sheet)
    tables = evaluation.tables.items()
    text = "\n".join(f"## {title}\n\n{format_table(rows)}\n" for title, rows in tables if rows)
    with write_atomically(directory / "tables.md") as temporary_path:
        temporary_path.write_text(f"<!-- {SIGNATURE.decode()} -->\n{text}", "utf-8")
    print(text)
