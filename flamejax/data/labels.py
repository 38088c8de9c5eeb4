"""Attribute and split tables with one row per image, as CelebA's text, CSV or NVIDIA's JSON."""

import csv
import io
import json
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from flamejax.errors import InputError
from flamejax.imaging.photos import is_image_name

_SPLITS = {"0": "train", "1": "validation", "2": "test"}
_TRUE_STRINGS, _FALSE_STRINGS = ("1", "+1", "true", "yes", "y"), ("0", "-1", "false", "no", "n")
_BOOLEANS = dict.fromkeys(_TRUE_STRINGS, True) | dict.fromkeys(_FALSE_STRINGS, False)
_MAX_PATH_DEPTH = 8  # The number of trailing path components that are compared.
_MAX_CLASS_COUNT = 10_000
_FILE_COLUMN_PATTERN = re.compile(
    r"(image|img|photo|picture|file|path)([_-]?(file|name|path|id|index|idx|number|no))*"
)
_log = logging.getLogger(__name__)


def is_table_name(name: str, keywords: str = "attr(?!ibution)|label") -> bool:
    """Return whether `name` is a table file whose base name contains the regex `keywords`."""
    pattern = rf"(?![.~]).*({keywords}).*\.(txt|csv|tsv)"  # Excel's lock files start with "~$".
    return bool(re.fullmatch(pattern, PurePosixPath(name).name, re.IGNORECASE))


def has_boolean_rows(data: bytes, source: object) -> bool:
    """Return whether at least half of the rows have a boolean after their first cell."""
    rows = [cells[1:] for _, cells in _read_rows(data, source)[:100]]
    row_count = sum(any(_parse_boolean(cell) is not None for cell in cells) for cells in rows)
    return 2 * row_count >= max(len(rows), 1)


def make_image_key(name: str) -> str:
    """Return the case-folded stem of the image path `name`."""
    return _split_path(name)[-2]


def read_labels(data: bytes, source: object, images: Sequence[str]) -> dict[str, np.ndarray]:
    """Parse each attribute's boolean array over `images`, paths relative to the table."""
    rows = _read_rows(data, source)
    header, *body = [cells for _, cells in rows] or [[]]
    line_numbers = [line for line, _ in rows[1:]]
    if not body or _parse_boolean(header[-1]) is not None or any(map(_is_filename, header)):
        raise InputError(f"{source} requires a row of column names, then one row per image.")
    names = [name.casefold().replace(" ", "_") for name in header]
    if len(names) == len(body[0]) - 1 and not re.match("file|image|name|path|id$", names[0]):
        names.insert(0, "")  # CelebA has no header for its filename column.
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{source} has two columns called {duplicates[0]}. Rename one.")
    for line, cells in rows[1:]:
        if len(cells) > len(names):
            raise InputError(f"{source}, line {line}: {len(cells)} cells for {len(names)} columns.")
    if len(body) * len(names) > 8 * len(data):
        raise InputError(f"{source} has far more columns than its rows have cells.")
    columns = [[cells[n] if n < len(cells) else "" for cells in body] for n in range(len(names))]
    file_column = _find_file_column(names, columns, images, source)
    if "" in columns[file_column]:
        line = line_numbers[columns[file_column].index("")]
        raise InputError(f"{source}, line {line}: the file name is missing.")

    labels, skipped = {}, []
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        values = {cell: _parse_boolean(cell) for cell in dict.fromkeys(column)}
        invalid = [cell for cell, value in values.items() if value is None]
        if index == file_column or not name:
            continue
        if name == "id" or invalid == [""] == list(values):
            skipped.append(name)
        elif invalid == [""]:
            line = line_numbers[column.index("")]
            raise InputError(f"{source}, line {line}: {name} has no value.")
        elif invalid:
            line = line_numbers[column.index(invalid[0])]
            skipped.append(f"{name} ({invalid[0][:20]!r} on line {line})")
        else:
            labels[name] = np.array([values[cell] for cell in column])
    if not labels:
        raise InputError(f"{source} has no boolean column: {', '.join(skipped)}.")
    if skipped:
        _log.warning("%s: skipping non-boolean columns: %s.", source, ", ".join(skipped))
    return _select_rows(labels, columns[file_column], images, source)


def _find_file_column(
    names: list[str], columns: list[list[str]], images: Sequence[str], source: object
) -> int:
    """Return the index of the column that names the images. A row index can resemble it."""
    stems = set(map(make_image_key, images))

    def is_not_attribute(index: int) -> bool:
        values, name = set(columns[index]), names[index]
        is_key_name = index == 0 or name == "id" or _FILE_COLUMN_PATTERN.fullmatch(name)
        is_unique = len(values) == len(columns[index])
        return bool(is_key_name and is_unique) or None in map(_parse_boolean, values)

    def matches_image_majority(index: int) -> bool:
        return 2 * len(stems.intersection(map(make_image_key, columns[index]))) > len(stems)

    candidates = list(range(len(names)))
    for predicate in (  # In order of priority. One that no candidate satisfies is skipped.
        lambda index: _is_filename(columns[index][0]),
        is_not_attribute,
        lambda index: _FILE_COLUMN_PATTERN.fullmatch(names[index]),
        matches_image_majority,
    ):
        if len(candidates := list(filter(predicate, candidates)) or candidates) == 1:
            return candidates[0]
    keys = {tuple(map(make_image_key, columns[index])) for index in candidates}
    if len(keys) > 1 and matches_image_majority(candidates[0]):
        choices = " and ".join(f"{index + 1} ({names[index] or 'unnamed'})" for index in candidates)
        raise InputError(
            f"{source} is ambiguous: the columns {choices} could each name the images. "
            "Call only the correct one 'file'."
        )
    return candidates[0]


def read_class_labels(data: bytes, source: object, images: Sequence[str]) -> dict[str, np.ndarray]:
    """Parse the `dataset.json` of NVIDIA's `dataset_tool.py` as `class_0`, `class_1` and so on."""
    try:
        row_names, entries = zip(*json.loads(data)["labels"], strict=True)
        values = np.array(entries, float)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise InputError(f'{source} has no "labels" list of [file name, class] pairs.') from None
    if values.ndim == 1 and np.isin(values, range(_MAX_CLASS_COUNT)).all():
        columns = [values == index for index in range(int(values.max()) + 1)]
    elif values.ndim == 2 and values.size and np.isin(values, (0, 1)).all():
        columns = list(values.T == 1)
    else:
        raise InputError(
            f"{source} has labels that are neither class indices below {_MAX_CLASS_COUNT:,} nor "
            "vectors of 0 and 1."
        )
    labels = {f"class_{index}": column for index, column in enumerate(columns)}
    return _select_rows(labels, list(map(str, row_names)), images, source)


def _select_rows(
    labels: dict[str, np.ndarray], row_names: Sequence[str], images: Sequence[str], source: object
) -> dict[str, np.ndarray]:
    """Reorder each column of `labels` from `row_names` to `images`."""
    row_indices = _match_rows(images, row_names, source)
    if None in row_indices:
        raise InputError(f"{source} has no row for {images[row_indices.index(None)]}.")
    indices = np.array(row_indices, int)
    return {name: column[indices] for name, column in labels.items()}


def read_splits(data: bytes, source: object, images: Sequence[str]) -> list[str | None]:
    """Parse each image's split from CelebA's partition table, or `None` if it has no row."""
    rows = _read_rows(data, source)
    rows = rows[1:] if rows and rows[0][1][-1] not in _SPLITS else rows  # It may have a header.
    invalid_lines = [line for line, cells in rows if len(cells) != 2 or cells[1] not in _SPLITS]
    if invalid_lines or not rows:
        line = min(invalid_lines or [1])
        raise InputError(f"{source}, line {line}: expected a file name, and 0, 1 or 2.")
    row_indices = _match_rows(images, [cells[0] for _, cells in rows], source)
    return [None if row is None else _SPLITS[rows[row][1][1]] for row in row_indices]


def _read_rows(data: bytes, source: object) -> list[tuple[int, list[str]]]:
    """Return (line number, cells) for each row.

    Empty rows, trailing empty cells, a title and CelebA's row count are dropped.
    """
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        sample = [line for line in text[:100_000].splitlines() if line.strip()][:20]
        counts = {delimiter: sum(delimiter in line for line in sample) for delimiter in "\t;|,"}
        delimiter = max(counts, key=counts.__getitem__) if any(counts.values()) else " "
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{source} is not a table in UTF-8 text ({error}).") from None
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    rows = [row for row in rows if row[1]]
    for _ in ("title", "count"):
        if len(rows) > 2 and all(_parse_boolean(cell) is None for cell in rows[1][1][1:]):
            del rows[: len(rows[0][1]) < max(2, len(rows[1][1]) - 1)]
    return rows


def _match_rows(
    images: Sequence[str], row_names: Sequence[str], source: object
) -> list[int | None]:
    """Return each image's row index, matching on the longest unique trailing components."""
    image_paths, row_paths = list(map(_split_path, images)), list(map(_split_path, row_names))
    if duplicates := [parts for parts, count in Counter(row_paths).items() if count > 1]:
        raise InputError(f"{source} lists {row_names[row_paths.index(duplicates[0])]} twice.")
    row_indices: list[int | None] = [None] * len(images)
    max_depth = min(_MAX_PATH_DEPTH, max(map(len, row_paths)))
    for tail in (slice(-depth, end) for depth in range(max_depth + 1, 1, -1) for end in (None, -1)):
        if None not in row_indices:
            break
        counts = [Counter(parts[tail] for parts in paths) for paths in (image_paths, row_paths)]
        rows = {parts[tail]: row for row, parts in enumerate(row_paths)}
        for index, parts in enumerate(image_paths):
            key = parts[tail]
            if row_indices[index] is None and counts[0][key] == counts[1][key] == 1:
                row_indices[index] = rows[key]
    unmatched_rows = set(range(len(row_paths))).difference(row_indices)
    unmatched_stems = {row_paths[row][-2] for row in unmatched_rows}
    for name, parts, row in zip(images, image_paths, row_indices, strict=True):
        if row is None and parts[-2] in unmatched_stems:
            raise InputError(f"{source} is ambiguous for {name}. Add directories to its paths.")
    return row_indices


def _split_path(name: str) -> tuple[str, ...]:
    """Split a path into its directories, stem and suffix, case-folded and in one Unicode form."""
    name = unicodedata.normalize("NFD", name).replace("\\", "/").casefold().removeprefix("./")
    stem, suffix = re.split(r"(?=\.[a-z]\w{1,3}\Z|\Z)", name, maxsplit=1)
    return *stem.split("/"), suffix


def _is_filename(cell: str) -> bool:
    return is_image_name("".join(_split_path(cell)[-2:]))


def _parse_boolean(cell: str) -> bool | None:
    return _BOOLEANS.get(re.sub(r"[.,]0+$", "", cell[:40].casefold()))
