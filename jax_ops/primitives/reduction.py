"""The L2 loss and the Euclidean norm: one sum of squares, finished in two ways."""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from itertools import starmap
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..common import numerics
from ..core.kernel import Arrays, Cotangents, Kernel, Run, Types
from ..core.primitive import register
from ..core.sharding import MeshAxes, Splits, splitting
from ..core.signature import Labels, Result, Signature
from ..tiling import Problem
from ..tiling.problems.reduction import LeavesProblem, ReductionProblem
from .norm_grad import NormGrad, over, pull_back


@dataclass(frozen=True)
class _SumOfSquares(Kernel):
    """Sums over some axes of one operand, or over the last axes of several with the same batch."""

    axes: tuple[tuple[int, ...], ...]
    """For each operand, counted from the end."""
    dtype: np.dtype

    key = "sum_squares"
    finish: ClassVar[numerics.Finish]

    def signature(self, types: Types) -> Signature:
        labels = [self._labels(operand, type_.ndim) for operand, type_ in enumerate(types)]
        rank = types[0].ndim
        shape = tuple(n for axis, n in enumerate(types[0].shape) if axis - rank not in self.axes[0])
        return Signature(labels, [Result(shape, self.dtype, tuple(range(len(shape))))])

    def problem(self, types: Types) -> Problem:
        problems = tuple(
            ReductionProblem(t.shape, tuple(a in axes for a in range(-t.ndim, 0)), t.dtype.itemsize)
            for t, axes in zip(types, self.axes, strict=True)
        )
        return problems[0] if len(problems) == 1 else LeavesProblem(problems)

    def compute(self, run: Run, operands: Arrays) -> Arrays:
        return run(*operands, axes=self.axes, finish=self.finish, dtype=self.dtype)

    def local(self, splits: Splits, shards: Arrays, combined: MeshAxes) -> Arrays:
        """A partial result is the sum at each of the three scales, since those can be added."""
        if not combined:
            return self.bind(*shards)
        by_split: dict[MeshAxes, list[int]] = defaultdict(list)
        for operand, axes in enumerate(self.axes):
            by_split[splitting(splits, ((operand, axis) for axis in axes))].append(operand)

        def partial_sums(split: MeshAxes, operands: list[int]) -> Array:
            kernel = ScaledNorm(self.dispatch, tuple(self.axes[i] for i in operands), self.dtype)
            _, total, scale = kernel.bind(*(shards[i] for i in operands))
            sums = jnp.stack(numerics.at_every_scale(total, scale))
            # Of the devices that hold the same shards, only the first counts them.
            replicas = tuple(axis for axis in combined if axis not in split)
            return jnp.where(lax.axis_index(replicas) == 0, sums, 0) if replicas else sums

        return [reduce(jnp.add, starmap(partial_sums, by_split.items()))]

    def combine(self, partials: Arrays, shards: Arrays, combined: MeshAxes) -> Arrays:
        return self._from_sums(*numerics.pick_scale(*lax.psum(partials[0], combined)))

    def _from_sums(self, total: Array, scale: Array) -> Arrays:
        return numerics.finished(total, scale, self.finish, self.dtype)

    def _labels(self, operand: int, rank: int) -> Labels:
        kept = iter(range(rank))
        return tuple(
            (operand, a) if a in self.axes[operand] else next(kept) for a in range(-rank, 0)
        )


@register
@dataclass(frozen=True)
class L2Loss(_SumOfSquares):
    name = "l2_loss"
    finish = "half"

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        wide = numerics.sum_dtype(self.dtype, *(type_.dtype for type_ in types))
        cotangent = cotangents[0].astype(wide)
        return [
            lax.mul(over(axes, cotangent), x.astype(wide)).astype(x.dtype)
            for x, axes in zip(residuals, self.axes, strict=True)
        ]


@register
@dataclass(frozen=True)
class Norm(_SumOfSquares):
    name = "euclidean_norm"
    finish = "root"

    def forward(self, operands: Arrays) -> tuple[Arrays, Arrays]:
        norm, total, scale = ScaledNorm(self.dispatch, self.axes, self.dtype).bind(*operands)
        return [norm], [total, scale, *operands]

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        total, scale, *operands = residuals
        if len(cotangents) > 1 or len(operands) > 1:
            # XLA fuses the gradients of a tree's leaves into whatever takes them.
            return pull_back(cotangents, total, scale, operands, self.axes)
        cotangent = cotangents[0].astype(total.dtype)
        return NormGrad(self.dispatch, *self.axes).bind(cotangent, total, scale, *operands)


@register
@dataclass(frozen=True)
class ScaledNorm(Norm):
    """The norm, and the sum and scale behind it, which stay in range where the norm may not."""

    def signature(self, types: Types) -> Signature:
        labels, (norm,) = super().signature(types)
        wide = norm._replace(dtype=numerics.sum_dtype(self.dtype, *(t.dtype for t in types)))
        return Signature(labels, [norm, wide, wide])

    def compute(self, run: Run, operands: Arrays) -> Arrays:
        wide = numerics.sum_dtype(self.dtype, *(x.dtype for x in operands))
        sums = run(*operands, axes=self.axes, finish="sums", dtype=wide)
        return self._from_sums(*sums)

    def forward(self, operands: Arrays) -> tuple[Arrays, Arrays]:
        results = self.bind(*operands)
        return results, [*results[1:], *operands]

    def _from_sums(self, total: Array, scale: Array) -> Arrays:
        return [*super()._from_sums(total, scale), total, scale]
