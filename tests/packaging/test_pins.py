"""How third-party sources are pinned, and what a build says of tools that are too old."""

import gzip
import hashlib
import io
import os
import shutil
import subprocess
import tarfile

import pytest
from libmx import BUILD, ROOT

PROJECT = """cmake_minimum_required(VERSION 4.4)
project(pinned NONE)
include({root}/packaging/deps/Fetch.cmake)
mx_pin(thing FROM {registry} ARCHIVE {archive} {changes})
file(READ ${{thing}}/file.txt text)
message(STATUS "unpacked: ${{text}}")
"""
DIFF = b"--- a/file.txt\n+++ b/file.txt\n@@ -1 +1 @@\n-first\n+mended\n"


def packed(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, contents in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(contents)
            archive.addfile(entry, io.BytesIO(contents))
    return buffer.getvalue()


@pytest.fixture
def pin(tmp_path):
    """Puts a file among the archives, so that nothing is downloaded, and gives its pin."""

    def add(name, contents):
        (tmp_path / name).write_bytes(contents)
        return f"{name} {hashlib.sha256(contents).hexdigest()}"

    return add


def configure(folder, archive, changes=None, registry="debian"):
    changes = f"DEBIAN_CHANGES {changes}" if changes else ""
    text = PROJECT.format(root=ROOT, registry=registry, archive=archive, changes=changes)
    (folder / "CMakeLists.txt").write_text(text)
    command = ["cmake", "-S", folder, "-B", folder / "build", f"-DMX_DEPS_ARCHIVES={folder}"]
    result = subprocess.run(command, capture_output=True, text=True)
    return " ".join((result.stdout + result.stderr).split())


def test_a_new_pin_is_noticed(pin, tmp_path):
    first = pin("thing_1.orig.tar.gz", packed({"thing/file.txt": b"first\n"}))
    second = pin("thing_2.orig.tar.gz", packed({"thing/file.txt": b"second\n"}))
    assert "unpacked: first" in configure(tmp_path, first)
    assert "unpacked: second" in configure(tmp_path, second)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("thing_1-1.diff.gz", gzip.compress(DIFF)),
        (
            "thing_1-1.debian.tar.gz",
            packed({"debian/patches/series": b"# a note\nfix\n", "debian/patches/fix": DIFF}),
        ),
    ],
    ids=["diff", "series"],
)
def test_debians_changes_are_applied(pin, tmp_path, name, contents):
    archive = pin("thing_1.orig.tar.gz", packed({"thing/file.txt": b"first\n"}))
    assert "unpacked: first" in configure(tmp_path, archive)
    assert "unpacked: mended" in configure(tmp_path, archive, pin(name, contents))


def test_another_file_than_the_pinned_one_is_refused(pin, tmp_path):
    archive = pin("thing_1.orig.tar.gz", packed({"thing/file.txt": b"first\n"}))
    pin("thing_1.orig.tar.gz", packed({"thing/file.txt": b"other\n"}))
    assert "is not the pinned file" in configure(tmp_path, archive)


def test_a_download_that_fails_says_where_to_put_a_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    words = configure(tmp_path, f"thing-1.tar.gz {'0' * 64}", registry="pypi")
    assert f"Cannot download thing-1.tar.gz. Put a copy in {tmp_path}" in words
    assert "No matching distribution" in words


def test_pcre2_is_built_with_its_security_fixes():
    """One name from the fixes of 10.48, and one from that of 10.49."""
    rules = (BUILD / "build.ninja").read_text()
    (folder,) = (path for path in ROOT.glob("build/deps/pcre2-*") if str(path) in rules)
    assert "jit_check_exec" in (folder / "src/pcre2_match.c").read_text()
    assert "large_stack_allocation" in (folder / "src/pcre2_jit_compile.c").read_text()


@pytest.mark.parametrize(
    ("banner", "version", "words"),
    [("g++ (Debian)", "12", "GCC 16 or later"), ("clang version", "14.0.6", "Clang 22 or later")],
)
def test_dev_says_what_is_too_old(tmp_path, banner, version, words):
    compiler = tmp_path / "old-compiler"
    compiler.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "{banner}" || echo {version}\n')
    compiler.chmod(0o755)
    environment = os.environ | {"CXX": str(compiler)}
    result = subprocess.run(
        [ROOT / "dev", "build"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert f"mx needs {words}, but this machine has {version}." in result.stderr
    assert "./dev toolchain" in result.stderr
