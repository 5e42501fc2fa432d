"""A CUDA toolkit that cannot be used leaves the plugin out and says why. The toolkits are fakes."""

import os
import subprocess

import pytest
from programs import ROOT

# As in mx, the search runs in a subfolder, and the top folder reads its result.
PROJECT = """
cmake_minimum_required(VERSION 4.4)
project(tiny NONE)
set(CMAKE_CXX_COMPILER project-g++)
set(CMAKE_FIND_LIBRARY_PREFIXES lib)
set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
add_subdirectory(lib)
message(STATUS "plugin: ${MX_WITH_CUDA}, host: ${CMAKE_CUDA_HOST_COMPILER}.")
"""
NVCC = """#!/bin/sh
case "$*" in
  --version) echo 'Cuda compilation tools, V{version}' ;;
  *--dryrun*) echo 'INCLUDES="-I{root}/include" LIBRARIES="-L{root}/lib"' >&2 ;;
  *-ccbin=*{host}\\ *) ;;
  *) echo 'host_config.h:1:2: error: unsupported GNU version; see "notes"' >&2; exit 1 ;;
esac
"""
FILES = [
    "include/cuda_runtime_api.h",
    "include/cublas_v2.h",
    "include/nccl.h",
    "lib/libcudart_static.a",
]
FAULTS = {
    "bin/nvcc was not found": {"without": "bin/nvcc"},
    "does not report a version": {"version": ""},
    "is version 11.8.89": {"version": "11.8.89"},
    "(error: unsupported GNU version see notes). Install a g++": {"host": "none"},
    "the CUDA runtime of": {"without": "lib/libcudart_static.a"},
    "cublas_v2.h was not found": {"without": "include/cublas_v2.h"},
    "nccl.h was not found": {"without": "include/nccl.h"},
}


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.toolkit = folder / "cuda"
        write(folder / "CMakeLists.txt", PROJECT)
        write(folder / "lib/CMakeLists.txt", f'include("{ROOT}/lib/backends/cuda/Toolkit.cmake")')

    def install(self, version="13.0.88", host="project-g++", without=None):
        write(self.toolkit / "bin/nvcc", NVCC.format(version=version, host=host, root=self.toolkit))
        for name in FILES:
            write(self.toolkit / name)
        if without:
            (self.toolkit / without).unlink()

    def configure(self, *options, status=0, **variables):
        """Gives the output on one line, since CMake wraps its errors."""
        env = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}"} | variables
        command = ["cmake", "-G", "Ninja", "-B", "build", f"-DCUDAToolkit_ROOT={self.toolkit}"]
        result = subprocess.run(
            [*command, *options], cwd=self.folder, env=env, capture_output=True, text=True
        )
        output = " ".join((result.stdout + result.stderr).split())
        assert result.returncode == status, output
        return output


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("reason", FAULTS)
def test_an_unusable_toolkit_is_left_out_until_it_is_mended(project, reason):
    project.install(**FAULTS[reason])
    output = project.configure()
    assert output.count("The CUDA plugin is left out: ") == 1
    assert reason in output
    assert "plugin: OFF" in output

    project.install()
    output = project.configure()
    assert "left out" not in output
    assert "plugin: ON, host: project-g++." in output


@pytest.mark.parametrize("reason", FAULTS)
def test_an_unusable_toolkit_is_fatal_when_asked_for(project, reason):
    project.install(**FAULTS[reason])
    output = project.configure("-DMX_WITH_CUDA=ON", status=1)
    assert "The CUDA plugin cannot be built: " in output
    assert reason in output


def test_the_cublas_of_another_toolkit_is_refused(project):
    project.install(without="include/cublas_v2.h")
    other = project.folder / "other"
    write(other / "cublas_v2.h")
    assert "plugin: ON" in project.configure(f"-DMX_CUBLAS_INCLUDE_DIR={other}")
    write(other / "cuda_runtime_api.h", "// Another version.")
    output = project.configure()
    assert "is part of another toolkit" in output
    assert "plugin: OFF" in output


def test_nothing_is_said_when_it_is_turned_off(project):
    project.install(host="none")
    output = project.configure("-DMX_WITH_CUDA=OFF")
    assert "CUDA plugin" not in output
    assert "plugin: OFF" in output


def test_an_older_gcc_serves_when_nvcc_refuses_the_projects(project):
    project.install(host="g++-14")
    write(project.folder / "bin/g++-14", "#!/bin/sh\n")
    assert f"plugin: ON, host: {project.folder}/bin/g++-14." in project.configure()


def test_a_named_host_compiler_is_the_only_one_tried(project):
    project.install()
    assert "cannot compile with other (" in project.configure(CUDAHOSTCXX="other")
    assert "cannot compile with other (" in project.configure("-DCMAKE_CUDA_HOST_COMPILER=other")


def test_a_named_nvcc_is_the_only_one_tried(project):
    project.install()
    other = project.folder / "other/nvcc"
    assert f"{other} was not found" in project.configure(CUDACXX=str(other))
    assert f"{other} was not found" in project.configure(f"-DCMAKE_CUDA_COMPILER={other}")
