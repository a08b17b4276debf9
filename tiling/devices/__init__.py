"""The built-in device profiles."""

from types import MappingProxyType

from .ascend import ASCEND_950
from .cpu import CPU
from .gpu import H100
from .tpu import TPU_V5E, TPU_V6E

PROFILES = MappingProxyType({p.name: p for p in (CPU, H100, TPU_V5E, TPU_V6E, ASCEND_950)})
