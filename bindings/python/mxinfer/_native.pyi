# SWIG generates this module from mx.h when the package is built.
from typing import Any

def __getattr__(name: str) -> Any: ...
