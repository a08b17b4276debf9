"""Kernels that are linear in several operands, one at a time, as a matrix product is."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jax import Array
from jax.core import ShapedArray

from .kernel import Arrays, Cotangents, Kernel, Types


@dataclass(frozen=True)
class Product(Kernel):
    """Has one result. Its derivative in every operand but its factors is zero."""

    @property
    @abstractmethod
    def factors(self) -> Sequence[int]:
        """The operands that it is linear in."""

    @abstractmethod
    def transposed(self, factor: int, type_: ShapedArray, operands: Any, cotangent: Array) -> Array:
        """The cotangent of one factor, which has `type_` and whose value must not be read."""

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        return [
            self.transposed(i, type_, residuals, cotangents[0]) if i in self.factors else None
            for i, type_ in enumerate(types)
        ]
