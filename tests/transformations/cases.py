"""One small call of every public operator, with its NumPy reference and a way to shard it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

import jax_ops
from jax_ops.native import library
from tests.support import reference

SPACING = 1 / 32
_NATIVE = jax.default_backend() == "cpu" and bool(library.load())
"""Whether the default dispatch has the kernels that only the native back end has."""


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    operands: Callable
    """Makes the arrays, given a `Draw`."""
    reference: Callable
    specs: tuple
    """Splits each operand's batch over the mesh axis "x", and its channels over "y"."""
    kernels: tuple
    """The kernels that the value needs, as `explain` calls them."""
    gradient_kernels: tuple
    """Those that the value and the gradient need."""
    combines: bool = False
    """Whether the shards must be combined."""
    attributes: dict = field(default_factory=dict)
    call: Callable | None = None
    """Adapts an operator whose arrays aren't its leading arguments."""

    def function(self, implementation):
        operator = getattr(jax_ops, self.name)
        operator = partial(operator, **self.attributes, implementation=implementation)
        return partial(self.call, operator) if self.call else operator

    def arrays(self, seed=0):
        return self.operands(Draw(seed))


class Draw:
    """Floats are `SPACING` apart, and half that from every threshold, so no kink is near."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def floats(self, *shapes):
        ends = np.cumsum([int(np.prod(shape)) for shape in shapes])
        values = (self.random.permutation(ends[-1]) - ends[-1] // 3 + 0.5) * SPACING
        parts = np.split(values.astype(np.float32), ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def indices(self, count, *bounds):
        """The first is one before the start, and the last one past the end."""
        indices = self.random.integers(0, bounds, (count, len(bounds)), np.int32)
        indices[0, 0], indices[-1, 0] = -1, bounds[0]
        return indices


def _elementwise():
    both, spec = ("threshold", "threshold_grad"), P("x", None, "y")
    yield Case(
        "threshold_grad",
        lambda draw: draw.floats((4, 1, 6), (4, 2, 6)),
        partial(reference.threshold_grad, threshold=0.25),
        (spec, spec),
        ("threshold_grad",),
        ("threshold_grad", "threshold_grad"),
        attributes={"threshold": 0.25},
    )
    for name, attributes in (("threshold", {"threshold": 0.25, "value": -1}), ("relu", {})):
        yield Case(
            name,
            lambda draw: draw.floats((4, 2, 6)),
            partial(reference.threshold, **attributes or {"threshold": 0}),
            (spec,),
            both[:1],
            both,
            attributes=attributes,
        )


def _reductions():
    def joined(*leaves):
        return np.concatenate([np.ravel(leaf) for leaf in leaves])

    def clipped(w, b, max_norm):
        norm = reference.euclidean_norm(joined(w, b))
        return [leaf * min(1, max_norm / norm) for leaf in (w, b)], norm

    def tree(draw):
        return draw.floats((4, 6), (8,))

    l2, norm, specs = [("l2_loss",)] * 2, [("euclidean_norm",)] * 2, (P("x", "y"), P("x"))
    yield Case("l2_loss", lambda draw: tree(draw)[:1], reference.l2_loss, specs[:1], *l2, True)
    yield Case(
        "euclidean_norm",
        lambda draw: draw.floats((4, 2, 6)),
        partial(reference.euclidean_norm, axis=1),
        (P("x", None, "y"),),
        *norm,
        attributes={"axis": 1},
    )
    for name, of_leaves, kernels in (
        ("tree_l2_loss", lambda *leaves: reference.l2_loss(joined(*leaves))[0], l2),
        ("global_norm", lambda *leaves: reference.euclidean_norm(joined(*leaves)), norm),
    ):
        yield Case(name, tree, of_leaves, specs, *kernels, True, call=lambda op, *tree: op(tree))
    yield Case(
        "clip_by_global_norm",
        lambda draw: [*tree(draw), np.float32(draw.random.uniform(0.5, 1))],
        clipped,
        (*specs, P()),
        *norm,
        combines=True,
        call=lambda op, w, b, max_norm: op([w, b], max_norm),
    )


def _pooling(space, last):
    """Windows overlap and are padded. Channels are `last` for every other operator."""
    rank = len(space)
    formats = {False: f"NC{'DHW'[-rank:]}", True: f"N{'DHW'[-rank:]}C"}
    window = {"kernel_size": (2, 2, 3)[-rank:], "stride": (1, 2, 2)[-rank:]}
    window["padding"] = (0, 0, 1)[-rank:]
    forward, backward = "max_pool3d_with_argmax", "max_pool3d_grad_with_argmax"

    def case(name, last, operands, expected, *kernels, **attributes):
        layout = {"data_format": formats[last]}
        shape = (2, *space, 2) if last else (2, 2, *space)
        pool = partial(reference.max_pool, **window, **layout)

        def arrays(draw):
            (x,) = draw.floats(shape)
            argmax = pool(x)[1].astype(np.int32)
            return [x, *draw.floats(argmax.shape), argmax][operands]

        spec = P("x", *[None] * rank, "y") if last else P("x", "y")
        expected = partial(expected, pool, shape, layout)
        specs = (spec, spec, spec)[operands]
        return Case(name, arrays, expected, specs, *kernels, False, window | layout | attributes)

    yield case(
        f"max_pool{rank}d",
        last,
        slice(1),
        lambda pool, shape, layout, x: pool(x)[0],
        ("max_pool3d",),
        (forward, backward),
    )
    yield case(
        f"max_pool{rank}d_with_argmax",
        not last,
        slice(1),
        lambda pool, shape, layout, x: pool(x),
        (forward,),
        (forward, backward),
    )
    yield case(
        f"max_pool{rank}d_grad_with_argmax",
        last,
        slice(3),
        lambda pool, shape, layout, x, *rest: reference.max_pool_grad(shape, *rest, **layout),
        (backward,),
        (backward,),
    )
    yield case(
        f"max_unpool{rank}d",
        not last,
        slice(1, 3),
        lambda pool, shape, layout, y, argmax: reference.max_unpool(
            shape, y, argmax, np.zeros(shape), **layout
        )[0],
        ("max_unpool",) if _NATIVE else ("scatter_nd_max",),
        ("max_unpool", "max_unpool_grad") if _NATIVE else ("scatter_nd_max",) * 2,
        output_size=space,
    )


def _scatters():
    def operands(rows, draw):
        ref, updates = draw.floats((*rows, 4), (8, 4))
        return [ref, draw.indices(8, *rows), updates]

    def segments(mode, data, ids, fill):
        start = np.full((5, 4), -np.inf if mode == "max" else np.inf)
        result = reference.scatter(mode, start, ids[:, None], data)
        return np.where(np.isinf(result), fill, result)

    counting = "scatter_nd_share_ties" if _NATIVE else "scatter_nd_count_ties"
    for mode, rows in (("max", (5,)), ("min", (2, 3))):
        scatter, ties = f"scatter_nd_{mode}", (counting, "scatter_nd_gather_ties")
        yield Case(
            scatter,
            partial(operands, rows),
            partial(reference.scatter, mode),
            (P(*[None] * len(rows), "y"), P("x"), P("x", "y")),
            (scatter,),
            (scatter, *ties),
            combines=True,
        )
        yield Case(
            f"segment_{mode}",
            lambda draw: [*draw.floats((8, 4)), draw.indices(8, 5)[:, 0], *draw.floats(())],
            partial(segments, mode),
            (P("x", "y"), P("x"), P()),
            (scatter, "scatter_nd_max"),
            (scatter, "scatter_nd_max", *ties),
            combines=True,
            call=lambda op, data, ids, fill: op(data, ids, 5, fill_value=fill),
        )


CASES = {
    case.name: case
    for case in (
        *_elementwise(),
        *_reductions(),
        *_pooling((5,), last=False),
        *_pooling((2, 5), last=True),
        *_pooling((3, 2, 3), last=False),
        *_scatters(),
    )
}
