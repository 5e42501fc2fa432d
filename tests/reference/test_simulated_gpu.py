"""The parts of tests/gpu/run that need no hardware, with the CUDA plugin in the simulator."""

import json
import os
import subprocess
import sys

import pytest
from libmx import BUILD, ROOT, mx_json

SIMULATED = {"MX_PLUGIN_DIR": str(BUILD / "simulated")}
pytestmark = pytest.mark.skipif(
    not (BUILD / "simulated/libmx_cuda.so").exists(), reason="built without the CUDA toolkit"
)


def test_small_models_match_transformers():
    command = [ROOT / "tests/gpu/run", "--only", "conformance", "small_models"]
    subprocess.run(command, env=os.environ | SIMULATED | {"PYTHON": sys.executable}, check=True)


@pytest.mark.parametrize("devices", ["cpu:0", "cuda:0"])
def test_a_benchmark_from_a_config_alone(tmp_path, tiny_mixtral, devices):
    config = json.loads((tiny_mixtral / "config.json").read_text()) | {"dtype": "bfloat16"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    command = ["bench", tmp_path, "--random-weights", "--prompt", 20, "--generate", 2]
    assert (
        mx_json(*command, "--weights", "q4", "--devices", devices, env=SIMULATED)["decode_tps"] > 0
    )
