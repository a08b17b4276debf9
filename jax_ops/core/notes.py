"""What `accelerate` and `explain` tell each other.

A note travels as the name of a scope, since that outlasts `jit`'s cache and every transformation.
"""

import re
from typing import Literal, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from ..tiling import Profile
from .devices import default_platform, profile_for

explained_device = jax.make_user_context(None)
"""The profile that `explain` was given. It is part of the key of `jit`'s cache."""


def target_device() -> Profile | str:
    """The profile that a program is rewritten for, or the reason why the device has none."""
    return explained_device.value or profile_for(default_platform())


class Note(NamedTuple):
    kind: Literal["replaces", "left"]
    text: str
    """The name of the step that was replaced, or the reason why this one was left."""


def with_note(equation: JaxprEqn, note: Note) -> JaxprEqn:
    source = equation.source_info
    scopes = source.name_stack.extend(f"jax_ops.{note.kind}«{note.text}»")
    return equation.replace(source_info=source.replace(name_stack=scopes))


def note_on(equation: JaxprEqn) -> Note | None:
    found = re.findall("jax_ops.(replaces|left)«(.*?)»", str(equation.source_info.name_stack))
    return Note(*found[-1]) if found else None
