"""The stored ABI. `./dev abi-baseline` runs this on the library, to store it anew."""

import re
import subprocess
import sys
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
TYPES = Path(__file__).with_name("libmx.abi")
CONSTANTS = Path(__file__).with_name("constants.txt")


def describe_types(library: Path) -> str:
    public = ["--headers-dir", str(INCLUDE), "--drop-private-types", "--exported-interfaces-only"]
    portable = ["--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--short-locs"]
    steady = ["--no-elf-needed", "--drop-undefined-syms", "--type-id-style", "hash"]
    return subprocess.check_output(["abidw", *public, *portable, *steady, library], text=True)


def describe_constants() -> str:
    """Most enums travel as integers, so abidiff cannot see them."""
    headers = "".join(header.read_text() for header in sorted(INCLUDE.glob("mx/*.h")))
    return "".join(f"{line}\n" for line in sorted(re.findall(r"\bMX_\w+ = -?\d+", headers)))


if __name__ == "__main__":
    TYPES.write_text(describe_types(Path(sys.argv[1])))
    CONSTANTS.write_text(describe_constants())
