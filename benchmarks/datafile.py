"""Results as CSV. A run replaces only the rows that it measured, so it can be made in slices."""

import csv
from collections.abc import Sequence
from pathlib import Path

Row = dict[str, str]


def read(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def record(path: Path, row: Row, key: Sequence[str]) -> None:
    """Puts `row` in place of the one that has the same values in the columns `key`, or last."""
    rows = {tuple(r[column] for column in key): r for r in [*read(path), row]}.values()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        columns = dict.fromkeys(column for r in rows for column in r)
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
