"""Importing skops without torch."""

import importlib
import sys
from types import ModuleType

_TORCH_ADAPTER = "sklearn.externals.array_api_compat.torch"


def import_skops() -> ModuleType:
    """`skops.io`, without the seconds and the memory that torch takes.

    On import it walks every package of scikit-learn, one of which imports torch. The walk passes
    over a package that cannot be imported, which is what None in `sys.modules` means.
    """
    if _TORCH_ADAPTER in sys.modules:
        return importlib.import_module("skops.io")
    sys.modules[_TORCH_ADAPTER] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("skops.io")
    finally:
        del sys.modules[_TORCH_ADAPTER]
