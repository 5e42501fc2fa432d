"""What the comparisons with llama.cpp share."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[2] / "build"
MX = BUILD / "bin/mx"
MEGABYTE = 1_000_000


def run(*command: object, with_errors: bool = False) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout + (result.stderr if with_errors else "")


def run_mx(*arguments: object) -> Any:
    return json.loads(run(MX, *arguments, "--json"))


def quantize_with_llama_cpp(programs: Path, exact: Path, kind: str, pure: bool = False) -> Path:
    """The file gets its name last, so that an interrupted run leaves nothing half made."""
    path = exact.with_name(f"{kind}{'-pure' if pure else ''}.gguf")
    if not path.exists():
        print(f"writing {path}", file=sys.stderr)
        partial = path.with_suffix(".partial")
        run(programs / "llama-quantize", *(["--pure"] if pure else []), exact, partial, kind)
        partial.rename(path)
    return path


def summary(values: list[float], digits: int) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def beside(ours: list[float], theirs: list[float]) -> str:
    line = f"mx {summary(ours, 1)} tok/s"
    if not theirs:
        return line
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{line}, llama.cpp {summary(theirs, 1)}, ratio {summary(ratios, 2)}"
