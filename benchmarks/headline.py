"""The headline table: each target's speed-up on the default field, and on the level one."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from .datafile import Row
from .suites.targets import COMPOSITE, LEVEL_MEAN
from .tables import Table


def headline(rows: Sequence[Row]) -> Iterator[str]:
    """Of the cases that have run on both fields, as Markdown."""
    default, level = (
        {r["case"]: r for r in rows if (r["field"], r["section"]) == (name, "targets")}
        for name in ("default", "level")
    )
    both = [case for case in default if case in level and default[case]["speed-up"]]
    if not both:
        return
    table = Table(both, ("jax-ops ms", "speed-up", "on a level field", "target".ljust(12)))
    yield table.head("Targets, both ways")
    for case in both:
        row = default[case]
        cells = [row["jax-ops ms"], row["speed-up"], level[case]["speed-up"], row["target"]]
        yield table.row(case, cells, row["met"] == "yes")

    def mean(of_field: dict[str, Row], cases: Sequence[str]) -> float:
        return geometric_mean(float(of_field[case]["speed-up"]) for case in cases)

    yield f"\nGeometric mean: {mean(default, both):.2f}; on a level field, {mean(level, both):.2f}."
    if single := [case for case in both if case not in COMPOSITE]:
        yield (
            f"The {len(single)} cases of one core operator reach {mean(level, single):.2f} on a"
            f" level field, where the target is {LEVEL_MEAN}."
        )
