"""Builds the C example into a host that has its own protobuf, in each way that a project might."""

import shlex
import shutil

from programs import ROOT, run

WAYS = ["mx::mx", "mx::static", "mx", "mx-static"]  # CMake targets, then pkg-config modules

CMAKE_PROJECT = """cmake_minimum_required(VERSION 3.22)
project(host C CXX)
find_package(mx 0.1 REQUIRED)
add_executable(host stream.c protobuf_host.cc)
target_link_libraries(host PRIVATE {libraries})
"""


def build_host(prefix, way, protobuf_first, folder):
    shutil.copy(ROOT / "examples/c/stream.c", folder)
    shutil.copy(ROOT / "tests/abi/protobuf_host.cc", folder)

    def in_order(ours):
        return ["-lprotobuf", *ours] if protobuf_first else [*ours, "-lprotobuf"]

    if "::" in way:
        project = CMAKE_PROJECT.format(libraries=" ".join(in_order([way])))
        (folder / "CMakeLists.txt").write_text(project)
        run("cmake", "-S", folder, "-B", folder, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
        run("cmake", "--build", folder)
    else:
        search = {"PKG_CONFIG_LIBDIR": f"{prefix}/lib/pkgconfig"}
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", way, env=search))
        run("cc", "-c", "stream.c", *flags[:1], cwd=folder)
        link = [*in_order(flags), f"-Wl,-rpath,{prefix}/lib", "-o", "host"]
        run("c++", "stream.o", "protobuf_host.cc", *link, cwd=folder)
    return folder / "host"


def check_host(prefix, way, protobuf_first, model, folder):
    host = build_host(prefix, way, protobuf_first, folder)
    expected = run(prefix / "bin/mx", "run", model, "the work", "--max-tokens", 64)
    assert expected
    assert run(host, model, "the work") == f"before\n{expected}after\n"
    needed = run("readelf", "-d", host)
    assert "libprotobuf" in needed
    assert ("libmx.so" in needed) == ("static" not in way)
