"""The instructions that a thread runs by itself. A register is a uint64 for each thread."""

import operator

import ml_dtypes
import numpy as np

DTYPES = {
    **{
        f"{kind}{n}": np.dtype(f"{'i' if kind == 's' else 'u'}{n // 8}")
        for kind in "bus"
        for n in (8, 16, 32, 64)
    },
    **{f"f{n}": np.dtype(f"float{n}") for n in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "pred": np.dtype(bool),
}

_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def typed(bits, type_):
    if type_ == "pred":
        return bits != 0
    return bits.astype(f"u{DTYPES[type_].itemsize}").view(DTYPES[type_])


def to_bits(values):
    """Signed integers are sign-extended, as in a register that is wider than the type."""
    if values.dtype.kind not in "biu":
        values = values.view(f"u{values.itemsize}")
    return values.astype(np.uint64)


def evaluate(name, suffixes, sources):
    """The bits of the result; of both halves, in a list, for a comparison of packed pairs."""
    modifiers = [suffix for suffix in suffixes if suffix.removesuffix("x2") not in DTYPES]
    types = [suffix for suffix in suffixes if suffix not in modifiers]
    if types[0].endswith("x2"):
        return _on_pairs(name, [suffix.removesuffix("x2") for suffix in suffixes], sources)
    values = [typed(source, types[-1]) for source in sources]
    with np.errstate(all="ignore"):
        return to_bits(_compute(name, modifiers, DTYPES[types[0]], values, sources))


def _on_pairs(name, suffixes, sources):
    half = 8 * next(DTYPES[suffix] for suffix in suffixes if suffix in DTYPES).itemsize
    if name == "cvt":
        high, low = (evaluate(name, suffixes, [source]) for source in sources)
    else:
        high, low = (evaluate(name, suffixes, [s >> shift for s in sources]) for shift in (half, 0))
    return [low, high] if name == "setp" else high << half | low & 2**half - 1


def _compute(name, modifiers, dtype, values, sources):
    a, b, c = (*values, None, None)[:3]
    match name, *modifiers:
        case ("mov",) | ("cvta", "to", "global"):
            return a
        case ("add" | "sub" | "mul",) | ("add" | "sub" | "mul", "rn") | ("mul", "lo"):
            return getattr(operator, name)(a, b)
        case "mad", "lo":
            return a * b + c
        case "mul" | "mad", "wide":
            wide = f"{dtype.kind}{2 * dtype.itemsize}"
            addend = sources[2].astype(wide) if name == "mad" else 0
            return a.astype(wide) * b.astype(wide) + addend
        case "mul", "hi":
            return (a.astype(object) * b.astype(object) >> 8 * dtype.itemsize).astype(dtype)
        case "fma", "rn":
            a, b, c = (x.astype(np.float64).astype(np.longdouble) for x in values)
            return (a * b + c).astype(np.float64).astype(dtype)
        case "div", "full" | "rn":
            return a / b
        case "rcp", "rn":
            return 1 / a
        case "rcp", "approx":  # A unit low, as it may be.
            return np.where(np.isfinite(1 / a), np.nextafter(1 / a, dtype.type(0)), 1 / a)
        case "sqrt", "rn":
            return np.sqrt(a)
        case "sqrt", "approx":  # As low as it may be, so that an exact root is not relied on.
            return np.where(np.isfinite(a), np.nextafter(np.sqrt(a), dtype.type(0)), np.sqrt(a))
        case ("neg" | "abs" | "and" | "or" | "xor" | "not",):
            return getattr(operator, "__invert__" if name == "not" else f"__{name}__")(*values)
        case ("min" | "max",):
            return (np.fmin if name == "min" else np.fmax)(a, b)
        case "min" | "max", "NaN":
            return (np.minimum if name == "min" else np.maximum)(a, b)
        case ("shl" | "shr",):
            distance = np.minimum(typed(sources[1], "u32"), 8 * dtype.itemsize).astype(dtype)
            return a << distance if name == "shl" else a >> distance
        case ("bfe",):
            start, length = (x.astype(np.uint64) & 0xFF for x in (b, c))
            field = (to_bits(a) >> start) << (64 - length)
            return (field.view(f"{dtype.kind}8") >> (64 - length).view(f"{dtype.kind}8")).astype(
                dtype
            )
        case ("prmt",):
            return _permute(a, b, c)
        case ("selp",):
            return np.where(sources[2] != 0, a, b)
        case "setp", comparison:
            return _compare(comparison, a, b)
        case "setp", comparison, "and" | "or" | "xor" as join:
            return getattr(operator, f"__{join}__")(_compare(comparison, a, b), sources[2] != 0)
        case ("cvt",) | ("cvt", "rn"):
            return a.astype(dtype)
        case "cvt", "rzi":
            whole = np.trunc(np.nan_to_num(a.astype(np.longdouble)))
            return np.clip(whole, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    raise NotImplementedError(f"the emulator lacks {name} with {modifiers}")


def _compare(comparison, a, b):
    unordered = (a != a) | (b != b)
    if comparison in ("nan", "num"):
        return unordered == (comparison == "nan")
    if comparison in _ORDERS:
        return _ORDERS[comparison](a, b) & ~unordered
    return _ORDERS[comparison.removesuffix("u")](a, b) | unordered


def _permute(low, high, selectors):
    """Each nibble picks one of eight bytes, and its top bit asks for that byte's sign instead."""
    pool, result = to_bits(high) << 32 | to_bits(low), np.zeros(low.shape, np.uint64)
    for position in range(4):
        selector = to_bits(selectors) >> 4 * position
        byte = pool >> 8 * (selector & 7) & 0xFF
        result |= np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * position
    return result
