"""The packages in dist/, each installed into an empty project. Run with ./dev test-packages."""

import os
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from hosts import WAYS, check_host
from programs import ROOT, SUFFIXES, Installation, run, source_of

DIST = ROOT / "dist"
PLUGINS = sorted(file.name for file in (ROOT / "build/package/lib/mx").glob("*.so"))
BINARY_PACKAGES = ["*.whl", "mxinfer-*[0-9].jar", "*.nupkg", "*.deb", "mx-*.tar.gz"]


def only(pattern):
    (file,) = DIST.glob(pattern)
    return file


def unpack(pattern, folder):
    package = only(pattern)
    if package.suffix == ".deb":
        run("dpkg-deb", "--extract", package, folder)
    elif package.suffix == ".gz":
        with tarfile.open(package) as archive:
            archive.extractall(folder, filter="data")
    else:
        with zipfile.ZipFile(package) as archive:
            archive.extractall(folder)
    return folder


def new_environment(folder, requirement, *options, python=sys.executable):
    run(python, "-m", "venv", folder)
    run(folder / "bin/pip", "install", requirement, *options)
    return folder


def run_without_checkout(*command):
    """Runs a command for which an empty folder stands where the checkout is."""
    hide = 'mount -t tmpfs none "$0" && cd / && exec "$@"'
    return run("unshare", "--map-root-user", "--mount", "sh", "-c", hide, ROOT, *command)


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    (prefix,) = unpack("mx-*.tar.gz", folder / "tarball").iterdir()
    python = new_environment(folder / "venv", only("*.whl")) / "bin/python"
    return Installation(prefix, shutil.copytree(DIST, folder / "packages"), [python])


@pytest.fixture(scope="module")
def dotnet(tmp_path_factory):
    """The runtime that ./dev installs is inside the checkout, so the examples use a copy."""
    ignored = shutil.ignore_patterns("sdk", "packs", "templates")
    folder = tmp_path_factory.mktemp("dotnet") / "root"
    return shutil.copytree(os.environ["DOTNET_ROOT"], folder, ignore=ignored) / "dotnet"


@pytest.fixture(scope="module")
def answer(installation, tiny_mixtral):
    command = [installation.prefix / "bin/mx", "run", tiny_mixtral, "Hello 😀", "--max-tokens", 64]
    text = run_without_checkout(*command)
    assert text
    return text


def stream_example(language):
    return source_of(ROOT / "examples" / language, "stream", language)


@pytest.mark.parametrize("language", SUFFIXES)
def test_the_example_runs(installation, dotnet, language, tiny_mixtral, answer, tmp_path):
    program, *arguments = installation.build(stream_example(language), tmp_path / "project")
    program = dotnet if language == "csharp" else program
    assert run_without_checkout(program, *arguments, tiny_mixtral, "Hello 😀") == answer


def test_the_wheel_has_the_command(installation, tiny_mixtral, answer):
    command = Path(installation.python[0]).with_name("mx")
    assert (
        run_without_checkout(command, "run", tiny_mixtral, "Hello 😀", "--max-tokens", 64) == answer
    )
    assert only("*.whl").name.endswith("-cp311-abi3-manylinux_2_28_x86_64.whl")


def test_the_deb_installs_and_runs_the_example(tiny_mixtral, answer, tmp_path):
    """In a root of its own, whose list of packages is the machine's, so that Depends is checked."""
    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    shutil.copy("/var/lib/dpkg/status", root / "var/lib/dpkg")
    private = [f"--root={root}", f"--log={tmp_path}/log", "--no-triggers", "--force-not-root"]
    run("dpkg", *private, "--install", only("*.deb"))
    command = Installation(root / "usr", DIST).build(stream_example("c"), tmp_path / "project")
    assert run_without_checkout(*command, tiny_mixtral, "Hello 😀") == answer


@pytest.mark.parametrize("way", WAYS)
def test_the_tarball_links_beside_protobuf(installation, way, protobuf_model, tmp_path):
    check_host(installation.prefix, way, True, protobuf_model, tmp_path)


def test_a_c_program_links_statically_with_no_cpp_runtime(
    installation, tiny_mixtral, answer, tmp_path
):
    prefix = installation.prefix
    libraries = [prefix / "lib/libmx.a", "-lm", "-ldl", "-pthread"]
    run("cc", stream_example("c"), f"-I{prefix}/include", *libraries, cwd=tmp_path)
    assert run_without_checkout(tmp_path / "a.out", tiny_mixtral, "Hello 😀") == answer


def test_the_command_runs_on_glibc_2_28(installation, tiny_mixtral, answer):
    tools = ROOT / "build/tools/glibc-2.28"
    (glibc,) = tools.glob("*/sysroot/lib64")
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{tools}/lib"]
    command = [installation.prefix / "bin/mx", "run", tiny_mixtral, "Hello 😀", "--max-tokens", 64]
    assert run(*loader, *command) == answer


@pytest.fixture(scope="module")
def bare_root():
    """Debian 12 with Python and a Java runtime, and so with only its own, older C++ runtime."""
    root = ROOT / "build/bare-debian"
    if not (root / "ready").exists():
        shutil.rmtree(root, ignore_errors=True)
        more = "--include=python3,python3-numpy,default-jre-headless"
        run("debootstrap", "--variant=minbase", more, "bookworm", root)
        (root / "ready").touch()
    runtimes = [file.read_bytes() for file in root.glob("usr/lib/*/libstdc++.so.6")]
    assert not any(b"GLIBCXX_3.4.31" in runtime for runtime in runtimes)
    return root


@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")
@pytest.mark.parametrize("package", ["deb", "tarball", "wheel", "jar", "nupkg"])
def test_in_a_bare_debian_12(package, bare_root, installation, dotnet, tiny_mixtral, answer):
    def inside(*command):
        enter = 'mount -t proc none "$0/proc" && exec chroot "$0" env -i LANG=C.UTF-8 PATH=/bin:/sbin "$@"'
        return run("unshare", "--mount", "sh", "-c", enter, bare_root, *command)

    work = bare_root / "work"
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(tiny_mixtral, work / "model")
    arguments = ["/work/model", "Hello 😀"]
    match package:
        case "deb":
            shutil.copy(only("*.deb"), work / "mx.deb")
            inside("dpkg", "--install", "/work/mx.deb")
            text = inside("mx", "run", *arguments, "--max-tokens", 64)
            inside("dpkg", "--purge", "libmx-dev")
        case "tarball":
            shutil.copytree(installation.prefix, work / "mx", symlinks=True)
            text = inside("/work/mx/bin/mx", "run", *arguments, "--max-tokens", 64)
        case "wheel":
            shutil.copy(stream_example("python"), unpack("*.whl", work))
            text = inside("python3", "/work/stream.py", *arguments)
        case "jar":
            shutil.copy(installation.jar, work / "mx.jar")
            run("javac", "-cp", work / "mx.jar", "-d", work, stream_example("java"))
            text = inside("java", "-cp", "/work:/work/mx.jar", "Stream", *arguments)
        case "nupkg":
            _, program = installation.build(stream_example("csharp"), work / "project")
            shutil.copytree(dotnet.parent, work / "dotnet")
            command = ["/work/dotnet/dotnet", "/" / Path(program).relative_to(bare_root)]
            text = inside("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1", *command, *arguments)
    assert text == answer


@pytest.mark.skipif("libmx_cuda.so" not in PLUGINS, reason="built without the CUDA toolkit")
def test_the_cuda_plugin_has_machine_code_for_each_card(installation):
    (tool,) = Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/bin/cuobjdump")
    listed = run(tool, "--list-elf", installation.prefix / "lib/mx/libmx_cuda.so")
    found = set(re.findall(r"\.sm_(\w+)\.cubin", listed))
    assert found == {"80", "86", "89", "90a", "100", "120"}


@pytest.mark.parametrize("pattern", BINARY_PACKAGES)
def test_contents(pattern, tmp_path):
    files = [file for file in unpack(pattern, tmp_path).rglob("*") if file.is_file()]
    (library,) = (file for file in files if file.name == "libmx.so.0")
    assert library.stat().st_size < 8e6
    assert sorted(file.name for file in library.parent.glob("mx/*")) == PLUGINS
    assert "libmx_gloo.so" in PLUGINS
    assert {"mx.txt", "protobuf.txt", "NOTICE.txt"} <= {file.name for file in files}

    for binary in (file for file in files if file.read_bytes().startswith(b"\x7fELF")):
        headers = run("objdump", "-p", binary)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28, binary
        assert "libstdc++" not in headers, binary
        run_paths = re.findall(r"R(?:UN)?PATH\s+(\S+)", headers)
        assert all(re.fullmatch(r"\$ORIGIN[\w./]*", path) for path in run_paths), binary


def test_a_build_for_one_runtime_keeps_the_plugins_folder(installation, tmp_path):
    installation.build(stream_example("csharp"), tmp_path / "project", "--runtime", "linux-x64")
    assert (tmp_path / "project/out/libmx.so.0").exists()
    assert sorted(file.name for file in tmp_path.glob("project/out/mx/*")) == PLUGINS


@pytest.mark.parametrize("source", ["sdist", "folder", "git"])
def test_pip_builds_from_source(source, tiny_mixtral, answer, tmp_path):
    requirements = {"sdist": only("mxinfer-*.tar.gz"), "folder": ROOT, "git": f"git+file://{ROOT}"}
    # One build goes the whole way by itself. The others save minutes on what it has shown.
    shortcuts = [f"MX_DEPS_DIR={ROOT}/build/deps", "MX_WITH_CUDA=OFF"]
    quick = ["-Ccmake.build-type=None", *(f"-Ccmake.define.{option}" for option in shortcuts)]
    options = [] if source == "git" else quick
    python = new_environment(tmp_path / "venv", requirements[source], *options) / "bin/python"
    example = shutil.copy(stream_example("python"), tmp_path)
    assert run_without_checkout(python, example, tiny_mixtral, "Hello 😀") == answer


def test_the_minimal_build_is_one_static_library(tiny_mixtral, answer, tmp_path):
    build, prefix = tmp_path / "build", tmp_path / "prefix"
    options = ["-DMX_MINIMAL=ON", "-DCMAKE_BUILD_TYPE=None", f"-DMX_DEPS_DIR={ROOT}/build/deps"]
    run("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *options)
    run("cmake", "--build", build, "--parallel", os.cpu_count())
    run("cmake", "--install", build, "--prefix", prefix)
    assert [file.name for file in prefix.rglob("libmx*")] == ["libmx.a"]

    libraries = [prefix / "lib/libmx.a", "-lstdc++", "-lm", "-static", "-Wl,--gc-sections", "-s"]
    run("cc", stream_example("c"), f"-I{prefix}/include", *libraries, cwd=tmp_path)
    assert run_without_checkout(tmp_path / "a.out", tiny_mixtral, "Hello 😀") == answer
