"""Walks a program and all the programs inside it, and puts in what the rules give."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
from jax import Array
from jax.core import ShapedArray
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, primitives
from jax.sharding import Sharding

from ..core.listing import choices_in
from ..core.notes import Note, note_on, target_device, with_note
from ..core.tracing import split_arrays
from . import gathers, scatters, windows
from .rule import Atom, Left, Replacement, Rule, require_static_shapes, types_of

_RULES: dict[str, Rule] = {**windows.RULES, **scatters.RULES, **gathers.RULES}
_CALLS = {
    *("jit", "closed_call", "eval_jaxpr", "remat2", "shard_map", "scan", "while", "cond"),
    *("custom_jvp_call", "custom_vjp_call"),
}
"""The primitives whose programs are rewritten. That of a Pallas kernel, for one, must not be."""
_MOST_INLINED = 16
_rewritten: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()
"""JAX knows a compiled program by its identity, so each must be rewritten only once."""


def trace_and_rewrite(function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    """Returns what runs the rewritten `function(*args)`. Only leaves that are arrays are traced."""
    arrays, with_arrays = split_arrays(args)
    with_results: Any = None

    def flat(*traced: Array) -> list[Array]:
        nonlocal with_results
        results, with_results = split_arrays(function(*with_arrays(traced)))
        return results

    program = _rewrite(jax.make_jaxpr(flat)(*arrays))
    return lambda: with_results(jax.core.eval_jaxpr(program.jaxpr, program.consts, *arrays))


def _rewrite(program: Any) -> Any:
    """Takes a jaxpr, closed or not, and returns one with the same inputs and outputs."""
    versions, key = _rewritten.setdefault(program, {}), (target_device(), jax.enable_x64.value)
    if key not in versions:
        is_open = isinstance(program, Jaxpr)
        jaxpr = program if is_open else program.jaxpr
        # An unchanged program is stored as None, or it would keep itself alive.
        versions[key] = None
        if (equations := _rewrite_equations(jaxpr)) is not None:
            jaxpr = jaxpr.replace(eqns=equations)
            versions[key] = jaxpr if is_open else ClosedJaxpr(jaxpr, program.consts)
    return versions[key] or program


def _rewrite_equations(jaxpr: Jaxpr) -> list[JaxprEqn] | None:
    """Goes backward, to know which of the absorbed equations are still read."""
    equations = [inner for equation in jaxpr.eqns for inner in _inlined(equation)]
    producers: dict[Atom, JaxprEqn] = {v: e for e in equations for v in e.outvars}
    read = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}
    absorbed: set[Var] = set()
    kept, changed = [], False
    for old in reversed(equations):
        if not absorbed.isdisjoint(old.outvars) and read.isdisjoint(old.outvars):
            continue
        new, name = old, old.primitive.name
        if note_on(old):
            pass  # An inner `accelerate` has seen to it.
        elif name in _CALLS:
            new = _with_programs_rewritten(old)
        elif name in _RULES:
            try:
                require_static_shapes(old)
                replacement = _RULES[name](old, producers)
                new = with_note(_equation_of(replacement, old), Note("replaces", name))
                absorbed.update(v for equation in replacement.absorbed for v in equation.outvars)
            except Left as reason:
                new = old if name in gathers.RULES else with_note(old, Note("left", str(reason)))
        changed |= new is not old
        read.update(atom for atom in new.invars if isinstance(atom, Var))
        kept.append(new)
    return kept[::-1] if changed else None


def _equation_of(replacement: Replacement, old: JaxprEqn) -> JaxprEqn:
    """One call that has the old equation's type, and runs on kernels."""
    function, attributes, operands, _ = replacement
    (wanted,) = types_of(old.outvars)
    with old.ctx.manager:
        mesh = jax.sharding.get_abstract_mesh()
        trace = jax.make_jaxpr(
            partial(_call, function, attributes, wanted),
            axis_env=[(axis, mesh.shape[axis]) for axis in mesh.manual_axes],
        )
        try:
            program = trace(*types_of(operands))
        except Exception as error:  # The operator refuses the call, and its message says why.
            raise Left(str(error).partition("\n")[0]) from error
        for choice in choices_in(program.jaxpr, target_device()):
            if choice.reason:
                raise Left(choice.reason)
    if program.out_avals != [wanted]:
        raise Left(f"ours would have the type {program.out_avals[0]}, not {wanted}")
    (call,) = program.eqns
    return call.replace(invars=list(operands), outvars=old.outvars, source_info=old.source_info)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _call(
    function: Callable[..., Array], attributes: Hashable, type_: ShapedArray, *operands: Array
) -> Array:
    result = function(attributes, *operands)
    if jax.typeof(result).sharding.spec != type_.sharding.spec:
        result = jax.sharding.reshard(result, type_.sharding)
    if jax.typeof(result).weak_type == type_.weak_type:
        return result
    return primitives.convert_element_type_p.bind(
        result, new_dtype=type_.dtype, weak_type=type_.weak_type, sharding=None
    )


def _with_programs_rewritten(equation: JaxprEqn) -> JaxprEqn:
    def rewritten(name: str, value: Any) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return _rewrite(value)
        if name == "branches":
            branches = tuple(map(_rewrite, value))
            return value if branches == value else branches
        # A custom derivative's rules are traced only when it is differentiated.
        if name in ("jvp_jaxpr_fun", "fwd_jaxpr_thunk"):
            return _wrapped(_rewrite_traced_rule, value)
        return _wrapped(_run_rule, value) if name == "bwd" else value

    params = {name: rewritten(name, value) for name, value in equation.params.items()}
    same = all(params[name] is value for name, value in equation.params.items())
    return equation if same else equation.replace(params=params)


def _wrapped(wrapper: Callable[..., Any], rule: linear_util.WrappedFun) -> linear_util.WrappedFun:
    return linear_util.wrap_init(partial(wrapper, rule.call_wrapped), debug_info=rule.debug_info)


def _rewrite_traced_rule(trace: Callable[..., Sequence[Any]], *args: Any) -> tuple[Any, ...]:
    jaxpr, *others = trace(*args)
    return _rewrite(jaxpr), *others


def _run_rule(rule: Callable[..., Any], *args: Any) -> Any:
    return trace_and_rewrite(rule, *args)()


def _inlined(equation: JaxprEqn) -> Iterator[JaxprEqn]:
    """Opens a short `jit`, such as `jnp.take`, whose indexing may pair with a step outside."""
    if not _is_short_indexing_call(equation):
        yield equation
        return
    inner = equation.params["jaxpr"].jaxpr
    outer = [*equation.invars, *equation.outvars]
    names = dict(zip([*inner.invars, *inner.outvars], outer, strict=True))

    def renamed(atoms: Iterable[Atom]) -> list[Atom]:
        return [a if isinstance(a, Literal) else names.setdefault(a, Var(a.aval)) for a in atoms]

    for step in inner.eqns:
        scopes = equation.source_info.name_stack + step.source_info.name_stack
        source = step.source_info.replace(name_stack=scopes)
        yield step.replace(
            invars=renamed(step.invars), outvars=renamed(step.outvars), source_info=source
        )


def _is_short_indexing_call(equation: JaxprEqn) -> bool:
    if equation.primitive.name != "jit" or equation.effects or note_on(equation):
        return False
    params, inner = equation.params, equation.params["jaxpr"].jaxpr
    computed = {variable for step in inner.eqns for variable in step.outvars}
    results = {atom for atom in inner.outvars if isinstance(atom, Var)} & computed
    placements = [*params["in_shardings"], *params["out_shardings"]]
    return (
        len(inner.eqns) <= _MOST_INLINED
        and any(step.primitive.name in scatters.RULES | gathers.RULES for step in inner.eqns)
        and len(results) == len(inner.outvars)
        and not inner.constvars
        and not any(isinstance(placement, Sharding) for placement in placements)
        and not any([*params["donated_invars"], *params["in_layouts"], *params["out_layouts"]])
        and not params["compiler_options_kvs"]
    )
