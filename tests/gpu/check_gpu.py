"""Checks and times mx on the first GPU. Every part runs, whatever the others do."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import torch
import transformers

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from libmx import BUILD, MX, id_list, mx, mx_json
from random_models import load_reference, random_ids, random_model, reference_logprobs
from random_t5 import random_t5, reference_t5_logprobs

GPU = ["--devices", "cuda:0"]
IDS = random_ids(90)
SOURCE = random_ids(80, seed=2)
MIXTRAL_8X7B = {
    "model_type": "mixtral",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 32768,
    "vocab_size": 32000,
    "dtype": "bfloat16",
}
# Two processes on one card must look like two hosts to NCCL.
ONE_CARD = {"NCCL_NET": "Socket", "NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}


def score_command(folder, source=SOURCE):
    encoded = ["--source-ids", id_list(source)] if "switch" in folder.name else []
    return ["score", str(folder), "--ids", id_list(IDS), *encoded]


def score(folder, *options, source=SOURCE):
    return np.array(mx_json(*score_command(folder, source), *options)["logprobs"])


def save_models(scratch):
    """Gives each folder with transformers' log-probabilities."""
    switch = random_t5(expert_capacity=12)
    switch.save_pretrained(scratch / "switch")
    random_model("mixtral").save_pretrained(scratch / "mixtral")
    random_model("mixtral").half().save_pretrained(scratch / "mixtral-f16")
    random_model("mixtral").bfloat16().save_pretrained(scratch / "mixtral-bf16")
    return {scratch / "switch": reference_t5_logprobs(switch, SOURCE, IDS)} | {
        folder: reference_logprobs(load_reference(folder), IDS)
        for folder in scratch.glob("mixtral*")
    }


def conformance(scratch, models):
    for weights in ("stored", "q8", "q4"):
        print(mx("check-backend", "cuda", "--weights", weights), end="")


def block_types(scratch, models):
    plugins = {"MX_PLUGIN_DIR": str(BUILD / "lib/mx")}
    command = [BUILD / "bin/cuda_block_tests", "--gtest_brief=1"]
    subprocess.run(command, env=plugins | os.environ, check=True, timeout=45)


def small_models(scratch, models):
    for folder, expected in models.items():
        for chunk in (512, 4):
            options = ["--kv", "f32", "--batch-tokens", chunk]
            errors = np.abs(score(folder, *GPU, *options) - expected)
            summary = f"median {np.median(errors):.1e}, worst {errors.max():.1e}"
            print(f"{folder.name}, {chunk} rows a pass: {summary}")
            # cuBLAS takes activations in a 16-bit model's own precision.
            assert (
                np.median(errors) < 0.03
                if chunk > 16 and "16" in folder.name
                else errors.max() < 1e-3
            )
    for folder in (scratch / "mixtral", scratch / "switch"):
        both = score(folder, "--devices", "cuda:0=600K,cpu:0", "--kv", "f32")
        assert np.abs(both - models[folder]).max() < 1e-3
        for weights in ("q8", "q4"):
            options = ["--weights", weights, "--kv", "f32"]
            # cuBLAS has the CPU's weights and finer activations, so it should be no less exact.
            cpu, gpu = (
                np.median(np.abs(score(folder, *options, *on) - models[folder])) for on in ([], GPU)
            )
            # The decoding kernels round as the CPU does.
            few = [*options, "--batch-tokens", 4]
            gap = np.median(
                np.abs(
                    score(folder, *few, *GPU, source=SOURCE[:9])
                    - score(folder, *few, source=SOURCE[:9])
                )
            )
            summary = f"error {gpu:.1e} (CPU {cpu:.1e}); decode {gap:.1e} from the CPU"
            print(f"{folder.name}, {weights}: {summary}")
            assert gpu < 1.25 * cpu
            assert gap < cpu / 4


def sanitizer(scratch, models):
    for tool, folder, options in [
        ("memcheck", "mixtral", ["--weights", "q4"]),
        ("memcheck", "switch", ["--batch-tokens", "16"]),
        ("racecheck", "switch", ["--weights", "q8"]),
        ("synccheck", "mixtral", ["--batch-tokens", "16"]),
    ]:
        checker = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
        command = [*checker, MX, *score_command(scratch / folder), *GPU, *options, "--json"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=45)
        assert result.returncode == 0, result.stdout[:3000] + result.stderr[:3000]
        print(tool, folder, result.stdout.splitlines()[-1])


def two_ranks(scratch, models):
    command = [MX, *score_command(scratch / "mixtral"), *GPU, "--kv", "f32", "--json"]
    shared = os.environ | ONE_CARD | {"WORLD_SIZE": "2", "MX_RENDEZVOUS": str(scratch / "ranks")}
    ranks = [
        subprocess.Popen(
            [*command, "--ranks", "env", "--rank-timeout", "20"],
            env=shared | {"RANK": rank, "NCCL_HOSTID": f"host{rank}"},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        outputs = [rank.communicate(timeout=45)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert np.abs(json.loads(outputs[0])["logprobs"] - models[scratch / "mixtral"]).max() < 1e-3


def bench(scratch, config, weights, prompt):
    (scratch / "config.json").write_text(json.dumps(config))
    sizes = ["--prompt", prompt, "--generate", 128, "--repeat", 3]
    return mx_json("bench", scratch, "--random-weights", *GPU, "--weights", weights, *sizes)


def full_size(scratch, models):
    for weights, prompt in [("q4", 128), ("q8", 128), ("q4", 4096)]:
        result = bench(scratch, MIXTRAL_8X7B, weights, prompt)
        print(f"Mixtral 8x7B, random weights, {weights}, a prompt of {prompt}: {result}")


@torch.inference_mode()
def beside_transformers(scratch, models):
    wide = MIXTRAL_8X7B | {"num_hidden_layers": 4}
    ours = bench(scratch, wide, "stored", 512)
    with torch.device("cuda"):
        config = transformers.AutoConfig.for_model(**wide)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

    def rate(chunks, cache):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for ids in chunks:
            output = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            output.logits.argmax().item()
            cache = output.past_key_values
        return chunks.numel() / (time.perf_counter() - start), cache

    theirs = []
    for _ in range(3):
        prefill, cache = rate(torch.randint(32000, (1, 1, 512), device="cuda"), None)
        theirs.append((prefill, rate(torch.randint(32000, (128, 1, 1), device="cuda"), cache)[0]))
    for phase, peer in zip(["prefill", "decode"], np.median(theirs, axis=0), strict=True):
        speed = ours[f"{phase}_tps"]
        summary = f"mx {speed:.0f} tok/s, transformers {peer:.0f}, {speed / peer:.2f}x"
        print(f"wide, BF16, {phase}: {summary}")


PARTS = {
    part.__name__: part
    for part in (
        conformance,
        block_types,
        small_models,
        two_ranks,
        sanitizer,
        full_size,
        beside_transformers,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="tests/gpu/run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    names = parser.parse_args().only
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name())
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        models = save_models(Path(folder))
        for name in names:
            print(f"== {name}")
            start = time.monotonic()
            try:
                PARTS[name](Path(folder), models)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            print(f"   took {time.monotonic() - start:.0f} s")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
