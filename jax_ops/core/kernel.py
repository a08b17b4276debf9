"""The description of a kernel, from which every JAX transformation of it is derived."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive

from ..tiling import Problem
from .backends import Backend
from .dispatch import DispatchOptions
from .sharding import Splits, made_to_agree
from .signature import Signature

Arrays = Sequence[Array]
Types = Sequence[ShapedArray]
Cotangents = Sequence[Array | None]


@dataclass(frozen=True)
class Kernel(ABC):
    """One kernel with its static attributes. `primitive.register` makes it a JAX primitive.

    Every kernel takes any number of leading batch axes, and counts its own axes from the end, so
    `vmap` changes no attribute.
    """

    dispatch: DispatchOptions

    primitive: ClassVar[Primitive]
    elementwise: ClassVar[bool] = False
    """Whether any axis can be a batch axis, and one of length 1 stands for any length."""
    linear: ClassVar[bool] = False
    """Whether it is linear in its first operand. The others are then its residuals."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The operator, as errors and `explain` call it."""

    @abstractmethod
    def signature(self, types: Types) -> Signature:
        """The results, and how their axes correspond to the operands'."""

    def problem(self, types: Types) -> Problem | None:
        """What to plan; None for a step of differentiation that is left to XLA."""
        return None

    @abstractmethod
    def compute(self, backend: Backend, operands: Arrays) -> Arrays:
        """Calls the back end's function for this kernel."""

    def forward(self, operands: Arrays) -> tuple[Arrays, Arrays]:
        """The results, and the residuals that `backward` needs."""
        return self.bind(*operands), operands[1:] if self.linear else operands

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        """The cotangent of each operand, whose types are `types`. None stands for zero."""
        return [None] * len(types)

    def on_shard(self, splits: Splits, shards: Arrays) -> Arrays:
        """One device's share of the results, given the mesh axes that split each label."""
        return self.bind(*shards)

    def bind(self, *operands: Array) -> Arrays:
        return self.primitive.bind(*made_to_agree(self.signature, operands), kernel=self)


@dataclass(frozen=True)
class Shortcut(Kernel):
    """A kernel that a back end may lack, since other kernels and plain JAX can do its work."""

    flat: ClassVar[bool] = True
    """Whether its derivative in the residuals is zero. If not, that of `decompose` is taken."""

    @abstractmethod
    def decompose(self, *operands: Array) -> Arrays:
        """The definition, which runs wherever `choice.choose_shortcut` finds no kernel."""

    def compute(self, backend: Backend, operands: Arrays) -> Arrays:
        return self.decompose(*operands)
