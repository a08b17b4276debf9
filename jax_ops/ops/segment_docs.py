"""Paragraphs that the docstrings of the segment functions share."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_PARAGRAPHS = {
    "ids": """segment_ids: Integers in any order, of rank 1 or more: one for each entry. An entry
        whose id is outside `range(num_segments)` is dropped.
      num_segments: The static number of segments. An eager call may leave it at `max(ids) + 1`.""",
    "edges": """sources: For each entry, the row of `data` that it reads. One whose source is out of
        range is dropped. Without sources, the leading axes of `data` are the entries.
      weights: Floats of data's dtype that multiply the entries. Their shape is that of
        `segment_ids`, and then any leading part of a row's.""",
    "options": """indices_are_sorted: A hint that lets a GPU or TPU skip its sort. It may be wrong.
      unique_indices: Accepted, as by `jax.ops`, and without effect.
      implementation: "native", "pallas" or "xla", which raise NotImplementedError if they can't
        serve the call. None picks the platform's kernel, and falls back to XLA.""",
}


def documented(function: Function) -> Function:
    function.__doc__ = function.__doc__ and function.__doc__.format(**_PARAGRAPHS)
    return function
