"""What the build needs from PyPI and conda-forge, through their usual clients.

registries.py locate-pypi FILE        prints the address of a source distribution
registries.py locate-conda FILE       prints the address of a package
registries.py install FOLDER SPEC...  installs conda-forge's packages
"""

import asyncio
import os
import subprocess
import sys

import rattler
import unearth


def locate_pypi(file: str) -> str:
    name, version = file.removesuffix(".tar.gz").rsplit("-", 1)
    ask_pip = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    configured = subprocess.run(ask_pip, capture_output=True, text=True).stdout.strip()
    index = os.environ.get("PIP_INDEX_URL", configured)
    finder = unearth.PackageFinder(index_urls=[index] if index else [], no_binary=[":all:"])
    links = (package.link for package in finder.find_matches(f"{name}=={version}"))
    return next(link.url_without_fragment for link in links if link.filename == file)


async def locate_conda(file: str) -> str:
    """Only headers and licences are taken from these, so one platform's packages serve all."""
    name = file.rsplit("-", 2)[0]
    (records,) = await rattler.Gateway().query(["conda-forge"], ["linux-64"], [name], False)
    return next(record.url for record in records if record.file_name == file)


async def install(folder: str, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["locate-pypi", file]:
            print(locate_pypi(file))
        case ["locate-conda", file]:
            print(asyncio.run(locate_conda(file)))
        case ["install", folder, *specs]:
            asyncio.run(install(folder, specs))
        case _:
            sys.exit(__doc__)
    # rattler's threads can abort the interpreter while it shuts down.
    sys.stdout.flush()
    os._exit(0)
