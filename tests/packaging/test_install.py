"""What `cmake --install` and the build's own packages hold. dist/ has the slow checks."""

import re

import pytest
from hosts import WAYS, check_host
from libmx import BUILD, LIBRARY, ROOT
from programs import run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, so that nothing can depend on where it was put."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.mark.parametrize("protobuf_first", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_in_a_host_with_its_own_protobuf(prefix, way, protobuf_first, protobuf_model, tmp_path):
    check_host(prefix, way, protobuf_first, protobuf_model, tmp_path)


def test_the_static_library_defines_only_the_exports(prefix):
    def defined(*arguments):
        lines = run("nm", "--defined-only", "--extern-only", "--just-symbols", *arguments).split()
        return {line.split("@")[0] for line in lines if not line.startswith("MX_")}

    assert defined(prefix / "lib/libmx.a") == defined("-D", LIBRARY)


def test_the_stripped_library_is_under_8_mb(tmp_path):
    run("strip", LIBRARY, "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 8e6


def test_every_bundled_library_has_its_licence(prefix):
    licences = {file.stem for file in (prefix / "share/doc/mx/licenses").iterdir()}
    pins = (ROOT / "packaging/deps/Pins.cmake").read_text()
    # gRPC's archive is protobuf's source. The last two are only for cross builds.
    sources = set(re.findall(r"mx_pin\((\w+)", pins)) - {"grpc_tools", "mdspan", "rapidcheck"}
    assert len(sources) > 5
    assert sources <= licences
