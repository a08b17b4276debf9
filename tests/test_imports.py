"""What each folder may import. docs/architecture.md gives the reasons."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import jax_ops

pytestmark = pytest.mark.quick

_PACKAGE = Path(jax_ops.__file__).parent
_JAX = ("jax", "numpy", "ml_dtypes")
_FOUNDATION = (*_JAX, "jax_ops.tiling", "jax_ops.common")
_ALLOWED = {
    "tiling": ("jax_ops.tiling",),
    "xla": (*_FOUNDATION, "jax_ops.xla"),
    "native": (*_FOUNDATION, "jax_ops.native"),
    "pallas": _FOUNDATION,
    "pallas/gpu": (*_FOUNDATION, "jaxlib.mlir", "jax_ops.pallas"),
    "pallas/tpu": (*_FOUNDATION, "jax_ops.pallas"),
    "core": (*_JAX, "jax_ops.tiling", "jax_ops.core", "jax_ops.native.library"),
    "common": _FOUNDATION,
    "primitives": (*_FOUNDATION, "jax_ops.core", "jax_ops.primitives"),
    "ops": (*_FOUNDATION, "jax_ops.core", "jax_ops.primitives", "jax_ops.ops"),
    "self_check": (*_JAX, "jaxlib", "jax_ops"),
    "": (*_JAX, "jax_ops"),
}
_FORBIDDEN = {
    "pallas/gpu": ("jax_ops.pallas.tpu",),
    "pallas/tpu": ("jax_ops.pallas.gpu",),
    "": ("jax_ops.xla", "jax_ops.native", "jax_ops.pallas"),
}


def _imports(file):
    package = ".".join(file.parent.relative_to(_PACKAGE.parent).parts)
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _within(name, modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


@pytest.mark.parametrize("folder", _ALLOWED)
def test_a_folder_imports_only_what_it_may(folder):
    files = [*(_PACKAGE / folder).glob("**/*.py" if folder == "tiling" else "*.py")]
    allowed = (*_ALLOWED[folder], *sys.stdlib_module_names)
    forbidden = (*_FORBIDDEN.get(folder, ()), "jax._src")
    breaches = [
        f"{file.name}: {name}"
        for file in files
        for name in _imports(file)
        if not _within(name, allowed) or _within(name, forbidden)
    ]
    assert files and not breaches


def test_every_folder_has_a_rule():
    packages = [*_PACKAGE.glob("*/__init__.py"), *_PACKAGE.glob("pallas/*/__init__.py")]
    assert {file.parent.relative_to(_PACKAGE).as_posix() for file in packages} == {*_ALLOWED} - {""}


@pytest.mark.parametrize(
    ("file", "modules"),
    [
        ("triton.py", ["jax.experimental.pallas.triton"]),
        ("mosaic.py", ["jax.experimental.pallas.mosaic_gpu", "jax.experimental.mosaic", "jaxlib"]),
    ],
)
def test_one_module_imports_each_gpu_compiler(file, modules):
    files = (_PACKAGE / "pallas").glob("**/*.py")
    assert [f.name for f in files if any(_within(n, modules) for n in _imports(f))] == [file]
