"""Times four layers of Mixtral's kin, at their true width and with random weights, beside peers."""

import argparse
import json
import math
import os
import struct
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from checkpoints import random_bf16
from compare import WORKS, Comparison, add_peer_options, engines_of, print_header
from running import BUILD, MX, quantize_with_llama_cpp, run

LAYERS = 4
# What differs from the defaults of transformers, and the type that the model is usually run in.
MODELS: dict[str, tuple[dict[str, Any], str]] = {
    "Qwen3-30B-A3B": (
        {"model_type": "qwen3_moe", "head_dim": 128, "norm_topk_prob": True},
        "Q4_K_M",
    ),
    "gpt-oss-20b": ({"model_type": "gpt_oss", "num_local_experts": 32}, "MXFP4_MOE"),
    "DeepSeek-V2-Lite": (
        {
            "model_type": "deepseek_v2",
            "hidden_size": 2048,
            "intermediate_size": 10944,
            "moe_intermediate_size": 1408,
            "num_attention_heads": 16,
            "num_experts_per_tok": 6,
            "first_k_dense_replace": 1,
            "q_lora_rank": None,
            "max_position_embeddings": 4096,
        },
        "Q4_K_M",
    ),
}


def write_folder(settings: dict[str, Any], folder: Path) -> None:
    """One matrix is in memory at a time."""
    config = transformers.AutoConfig.for_model(**settings, num_hidden_layers=LAYERS)
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, shape in shapes.items():
            for index in range(math.prod(shape[:-2])):
                # A large bias would send every token to the same experts.
                bits = random_bf16(f"{name}.{index}", shape[-2:])
                (bits * 0 if "bias" in name else bits).tofile(file)


def prepare(name: str, folder: Path, options: argparse.Namespace) -> Path:
    settings, kind = MODELS[name]
    exact = folder / name / "BF16.gguf"
    if not exact.with_name(f"{kind}.gguf").exists():
        write_folder(settings, exact.parent)
        run(MX, "quantize", exact.parent, exact, "--type", "BF16")
        exact.with_name("model.safetensors").unlink()
    path = quantize_with_llama_cpp(options.llama_cpp, exact, kind)
    exact.unlink(missing_ok=True)
    os.sync()
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench kin", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add_peer_options(parser)
    options = parser.parse_args()
    if not options.llama_cpp:
        parser.error("--llama-cpp is needed, for its llama-quantize")
    engines = engines_of(options)
    print_header(engines)
    for name in options.models:
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            path = prepare(name, Path(options.keep or scratch).resolve(), options)
            Comparison(f"{name} {path.stem}", path, engines, options.rounds).time(*WORKS["usual"])


if __name__ == "__main__":
    main()
