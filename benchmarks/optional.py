"""The peers that may not be installed. Each is None if it is not."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

torch: Any = find_spec("torch") and import_module("torch")
optax: Any = find_spec("optax") and import_module("optax")

warnings.filterwarnings("ignore", r"index_reduce\(\) is in beta")
warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
