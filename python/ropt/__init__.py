"""Compiles models, JAX functions and loop nests to fast code.

    model = ropt.load("model.onnx")
    (logits,) = model(pixels)

`ropt.jit` stands in for `jax.jit`, and `torch.compile(module, backend="ropt")` needs no import at all.
"""

import atexit
import importlib
from typing import TYPE_CHECKING, Any

from ._native import VERSION, Error, wait_for_stopped_work

if TYPE_CHECKING:
    from ._cache import CacheInfo, cache_info, clear_cache
    from ._jax import jit as jit
    from ._model import Model, Parameter, load
    from ._source import CompileWarning

__version__ = VERSION
# `jit` is left out, since `import *` would then need JAX.
__all__ = ["CacheInfo", "CompileWarning", "Error", "Model", "Parameter", "cache_info", "clear_cache", "load"]

# Each module is imported on first use: JAX is optional, and the commands should not wait for NumPy.
_MODULES = {
    "_cache": ["CacheInfo", "cache_info", "clear_cache"],
    "_jax": ["jit"],
    "_model": ["Model", "Parameter", "load"],
    "_source": ["CompileWarning"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f".{module}", __name__), name))
        raise AttributeError(f"module 'ropt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "jit", "__version__"]


atexit.register(wait_for_stopped_work)
