"""Random programs of windows, gathers and scatters. Their data has ties, and their sums round."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.support import whole_numbers

from .harness import EDGES, NODES, WIDTH

MODES = ("fill", "clip", "promise_in_bounds", None)


def values(shape, dtype="float32", seed=0):
    """Floats are a few fractions, none of which is a short sum of powers of two."""
    numbers = whole_numbers(shape, dtype, seed)
    return numbers if dtype == "int32" else (numbers * 0.37 + 0.11).astype(dtype)


def pick(random, options):
    return options[random.integers(len(options))]


def window(random):
    """Returns a function, and its arguments."""
    rank, first = random.integers(1, 4), random.integers(3)
    space = random.integers(*{1: (1100, 1200), 2: (34, 40), 3: (11, 14)}[rank], rank).tolist()
    after = pick(random, [(), (5,), (2, 3)])
    before = [(), (3,), (2, 2)][first]
    shape = [*before, *space, *after]
    shape[0] *= -(-(2**15) // int(np.prod(shape)))
    dtype = pick(random, ["float32"] * 4 + ["int32"])
    step, start = pick(random, [(lax.max, -np.inf), (lax.min, np.inf), (lax.add, 0)])
    if dtype == "int32" and step != lax.add:
        start = np.iinfo(dtype).min if step == lax.max else np.iinfo(dtype).max

    def per_axis(along, elsewhere):
        return [elsewhere] * len(before) + list(along) + [elsewhere] * len(after)

    sizes = random.integers([2] + [1] * (rank - 1), 5).tolist()
    # JAX can't differentiate a dilated maximum.
    dilated = step == lax.add or dtype == "int32"
    pairs = per_axis(map(tuple, random.integers(0, 5, (rank, 2)).tolist()), (0, 0))
    function = partial(
        lax.reduce_window,
        init_value=np.array(start, dtype),
        computation=step,
        window_dimensions=per_axis(sizes, 1),
        window_strides=per_axis(random.integers(1, 4, rank).tolist(), 1),
        padding=pick(random, ["SAME", "VALID", pairs]),
        window_dilation=per_axis(random.integers(1, 2 + dilated, rank).tolist(), 1),
    )
    return function, [values(shape, dtype, seed=random.integers(99))]


def _indices(random, shape, rows):
    """In range, or negative too, or also past both ends."""
    low, high = pick(random, [(0, rows), (-rows, rows), (-rows - 3, rows + 3)])
    dtype = pick(random, ["int32", "int32", "int8", "uint8"])
    return random.integers(0 if dtype == "uint8" else low, high, shape).astype(dtype)


def _sizes(random):
    columns = pick(random, [(WIDTH,), (WIDTH,), (2, WIDTH // 2 + 1), ()])
    entries = pick(random, [(EDGES,), (EDGES + 3,), (2, EDGES // 2)])
    return (*entries[:-1], entries[-1] * (1 if columns else WIDTH)), columns


def _gatherer(random):
    mode, fill = pick(random, MODES), pick(random, [0, 2])
    fill = {"fill_value": fill} if mode == "fill" else {}
    if mode in ("fill", "clip") and random.integers(2):
        return partial(jnp.take, axis=0, mode=mode, **fill)
    return lambda x, i: x.at[i].get(mode=mode, **fill)


def _scatterer(random, dtype):
    """A function of (ref, indices, updates), which may ignore ref."""
    name, mode = pick(random, ["add", "add", "max", "min"]), pick(random, MODES)
    if random.integers(2):
        fill = pick(random, [None, None, 1])

        def update(ref, i, updates):
            start = ref if fill is None else jnp.full_like(ref, fill)
            return getattr(start.at[i], name)(updates, mode=mode)

        return update

    def segments(ref, i, updates):
        if i.ndim > 1:  # `jax.ops` takes only a vector of ids.
            start = {"add": 0, "max": -np.inf, "min": np.inf}[name] if dtype != "int32" else 0
            return getattr(jnp.full_like(ref, start).at[i], name)(updates, mode=mode)
        function = getattr(jax.ops, "segment_" + name.replace("add", "sum"))
        return function(updates, i, len(ref), mode=mode)

    return segments


def gather(random):
    entries, columns = _sizes(random)
    return _gatherer(random), [values((NODES, *columns)), _indices(random, entries, NODES)]


def scatter(random):
    (entries, columns), dtype = _sizes(random), pick(random, ["float32"] * 3 + ["int32"])
    function, updates = _scatterer(random, dtype), values(entries + columns, dtype, seed=1)
    ref, indices = values((NODES, *columns), dtype), _indices(random, entries, NODES)
    return function, [ref, indices, updates]


def scatter_of_points(random):
    entries, columns = _sizes(random)
    name, mode = pick(random, ["add", "max", "min"]), pick(random, MODES)
    arrays = [values((7, 5, *columns)), values(entries + columns, seed=1)]
    arrays += [_indices(random, entries, 7).astype("i4"), _indices(random, entries, 5).astype("i4")]
    return lambda ref, updates, i, j: getattr(ref.at[i, j], name)(updates, mode=mode), arrays


def message_passing(random):
    (entries, columns), take = _sizes(random), _gatherer(random)
    put, weighting = _scatterer(random, "float32"), random.integers(4)
    shape = entries + columns[: random.integers(len(columns) + 1)]

    def function(ref, receivers, data, senders, weights):
        rows = take(data, senders)
        weights = weights.reshape(shape + (1,) * (rows.ndim - len(shape)))
        return put(ref, receivers, [rows, rows * weights, weights * rows, 2 * rows][weighting])

    return function, [
        values((NODES, *columns)),
        _indices(random, entries, NODES),
        values((NODES + 9, *columns), seed=1),
        _indices(random, entries, NODES + 9),
        values(shape, seed=2),
    ]


def _scan(function):
    def scanned(*arrays):
        return lax.scan(lambda *_: (None, function(*arrays)), None, length=2)[1][1]

    return scanned


def _cond(function):
    def chosen(*arrays):
        return lax.cond(arrays[0].sum() == 0.5, lambda *a: -function(*a), function, *arrays)

    return chosen


def _tripled_gradient(function):
    """A rule that is wrong on purpose, to show that it is kept."""
    custom = jax.custom_vjp(lambda *arrays: function(*arrays))
    custom.defvjp(lambda *arrays: jax.vjp(function, *arrays), lambda back, g: back(3 * g))
    return custom


def _tripled_tangent(function):
    custom = jax.custom_jvp(lambda *arrays: function(*arrays))

    @custom.defjvp
    def _(primals, tangents):
        result, tangent = jax.jvp(function, primals, tangents)
        return result, tangent if tangent.dtype == jax.dtypes.float0 else 3 * tangent

    return custom


WRAPPERS = {
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "scan": _scan,
    "cond": _cond,
    "custom_vjp": _tripled_gradient,
    "custom_jvp": _tripled_tangent,
}
STEPS = [window, window, gather, scatter, scatter_of_points, message_passing, message_passing]


def batched(random, arrays):
    """Gives some of the arrays a batch axis. Returns the `vmap` for them, and the arrays."""
    axes = [pick(random, [0, None]) for _ in arrays]
    axes[random.integers(len(axes))] = 0
    pairs = zip(arrays, axes, strict=True)
    arrays = [a if axis is None else np.stack([a, a[::-1]]) for a, axis in pairs]
    return partial(jax.vmap, in_axes=tuple(axes)), arrays
