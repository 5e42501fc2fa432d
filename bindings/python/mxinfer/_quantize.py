"""Writing GGUF files."""

from collections.abc import Callable

from . import _native
from ._values import Path


def quantize(
    path: Path,
    output_path: Path,
    *,
    type: str | None = None,
    threads: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> None:
    """Writes whatever `Model` loads as one GGUF file, of a type such as "Q8_0". Default: "Q4_K_M".

    `progress` is called with bytes done and bytes in all. What it raises cancels the writing.
    """
    options = _native.mx_quantize_options()
    options.type, options.threads = type, threads
    options.set_progress(progress)
    _native.mx_quantize(path, output_path, options)
