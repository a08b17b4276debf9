"""Plans an elementwise kernel whose operands broadcast against each other."""

from dataclasses import dataclass
from math import prod

from . import threads
from .layout import simplify
from .plan import Plan, idle_plan
from .profile import Profile, Shape
from .tiler import Tiler


@dataclass(frozen=True, kw_only=True)
class ElementwisePlan(Plan):
    """Tiles the result. The strategy is "flat", or "broadcast" if an operand repeats."""

    order: Shape
    """The operands' axes, as they lie in memory. Only on a TPU are they out of order."""
    operand_shapes: tuple[Shape, ...]
    """Each operand in the plan's axes: of length 1 where it is broadcast."""


@dataclass(frozen=True)
class ElementwiseProblem:
    shapes: tuple[Shape, ...]
    """The operands' shapes, all of one rank."""
    itemsize: int

    def plan(self, profile: Profile, strategy: str | None = None) -> Plan:
        if any(0 in shape for shape in self.shapes):
            return idle_plan(profile)
        lengths_by_axis = list(zip(*self.shapes, strict=True))
        order, shape, present = simplify(
            tuple(map(max, lengths_by_axis)),
            (tuple(n != 1 for n in lengths) for lengths in lengths_by_axis),
            lone=(True,) * len(self.shapes),
            profile=profile,
            itemsize=self.itemsize,
        )
        operand_shapes = tuple(
            tuple(n if has_axis else 1 for n, has_axis in zip(shape, operand, strict=True))
            for operand in zip(*present, strict=True)
        )

        cell = threads.row_cell(shape, profile, self.itemsize, remainder=True)

        def cost(tile: Shape) -> int:
            held = threads.held_bytes(self.itemsize, cell)
            return (len(self.shapes) + 1) * profile.footprint(tile, held)

        cores = profile.cores_for((prod(shape) + sum(map(prod, self.shapes))) * self.itemsize)
        least = threads.least_elements(profile, cell)
        tiler = Tiler(shape, profile, self.itemsize, cost, cores, cell, least)
        tiler.grow()
        return ElementwisePlan(
            device=profile.name,
            strategy="flat" if all(map(all, present)) else "broadcast",
            axes=tuple("element" if all(axis) else "broadcast" for axis in present),
            shape=shape,
            tile=tiler.tile,
            cores=min(cores, tiler.tiles),
            scratch_bytes=tiler.scratch_bytes,
            threads=threads.count(profile, tiler.tile, cell),
            cell=cell,
            order=order,
            operand_shapes=operand_shapes,
        )
