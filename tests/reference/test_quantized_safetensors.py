"""AWQ, GPTQ, FP8 and MXFP4 checkpoints, against their dequantised weights in transformers."""

import shutil

import numpy as np
import pytest
import torch
from gguf_files import mixtral_tensors, read_tensors
from libmx import id_list, mx, mx_json
from random_models import edit_config, load_reference, random_ids, random_model, reference_logprobs
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

IDS = random_ids(60)
SIZES = {"hidden_size": 192, "intermediate_size": 128, "num_hidden_layers": 2}
# With every expert chosen, rounding cannot flip a choice.
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 3}


def pack(levels, bits, order=None):
    """Fills 32-bit words along the last dimension."""
    fields = levels.reshape(*levels.shape[:-1], -1, 32 // bits).long()
    fields = fields[..., order] if order else fields
    return (fields << torch.arange(0, 32, bits)).sum(-1).int().contiguous()


def round_in_groups(weight, groups, bits):
    """Gives levels [in, out], zeros and scales [group, out], and the weight that they stand for."""
    columns = weight.T
    scales = torch.stack([columns[groups == g].abs().amax(0) for g in range(groups.max() + 1)])
    scales = (scales / 2 ** (bits - 1)).half()
    zeros = torch.randint(-2, 3, scales.shape) + 2 ** (bits - 1)
    levels = (torch.round(columns / scales[groups]) + zeros[groups]).clamp(0, 2**bits - 1)
    return levels, zeros, scales, ((levels - zeros[groups]) * scales[groups].float()).T


def awq(weight, scheme):
    groups = torch.arange(weight.shape[1]) // scheme["group_size"]
    levels, zeros, scales, rounded = round_in_groups(weight, groups, 4)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    stored = {"qweight": pack(levels, 4, order), "qzeros": pack(zeros, 4, order), "scales": scales}
    return stored, rounded


def gptq(weight, scheme):
    inputs, bits = weight.shape[1], scheme["bits"]
    places = torch.randperm(inputs) if scheme.get("desc_act") else torch.arange(inputs)
    groups = places // (scheme["group_size"] if scheme["group_size"] > 0 else inputs)
    levels, zeros, scales, rounded = round_in_groups(weight, groups, bits)
    zeros -= 0 if scheme.get("checkpoint_format") == "gptq_v2" else 1
    stored = {"qweight": pack(levels.T, bits).T, "qzeros": pack(zeros, bits), "scales": scales}
    return stored | {"g_idx": groups.int(), "bias": torch.zeros(len(weight)).half()}, rounded


def fp8(weight, scheme):
    rows, columns = weight.shape
    block = scheme.get("weight_block_size")
    down, across = block or (1 if scheme["quant_method"] == "fbgemm_fp8" else rows, columns)
    scales = (1 + torch.rand(-(-rows // down), -(-columns // across))) * weight.abs().max() / 448
    spread = scales.repeat_interleave(down, 0).repeat_interleave(across, 1)[:rows, :columns]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    stored = {"weight": codes, "weight_scale_inv" if block else "weight_scale": scales}
    return stored, codes.float() * spread


def mxfp4(weight, _):
    shape = (len(weight), weight.shape[1] // 32)
    blocks = torch.randint(0, 256, (*shape, 16), dtype=torch.uint8)
    scales = torch.randint(120, 123, shape, dtype=torch.uint8)
    rounded = convert_moe_packed_tensors(blocks[None], scales[None])[0].T.float()
    return {"weight_blocks": blocks, "weight_scales": scales}, rounded


def write_pair(folder, method, scheme, model=None):
    """The router stays as it is."""
    (model or random_model("mixtral", **SIZES, **EXPERTS)).save_pretrained(folder / "exact")
    shutil.copytree(folder / "exact", folder / "packed")
    exact, packed = load_file(folder / "exact/model.safetensors"), {}
    for name, weight in exact.items():
        if weight.ndim == 2 and ("self_attn" in name or "experts" in name):
            stored, exact[name] = method(weight, scheme)
            packed |= {name.removesuffix("weight") + part: value for part, value in stored.items()}
        else:
            packed[name] = weight
    for name, tensors in {"exact": exact, "packed": packed}.items():
        tensors = {key: value.contiguous() for key, value in tensors.items()}
        save_file(tensors, folder / name / "model.safetensors")
    edit_config(folder / "packed", quantization_config=scheme)


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "modules_to_not_convert": ["gate"]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
EXACT, AS_Q8_0 = 0, 0.007


@pytest.mark.parametrize(
    ("method", "scheme", "weight_error"),
    [
        (awq, AWQ, EXACT),
        (gptq, GPTQ, EXACT),
        (gptq, GPTQ | {"group_size": -1, "checkpoint_format": "gptq_v2"}, EXACT),
        (gptq, GPTQ | {"desc_act": True}, AS_Q8_0),
        (gptq, GPTQ | {"bits": 8}, AS_Q8_0),
        (fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}, AS_Q8_0),
        (fp8, {"quant_method": "fp8"}, AS_Q8_0),
        (fp8, {"quant_method": "fbgemm_fp8"}, AS_Q8_0),
        (mxfp4, {"quant_method": "mxfp4"}, EXACT),
    ],
)
def test_each_method(tmp_path, record_property, method, scheme, weight_error):
    write_pair(tmp_path, method, scheme)
    reference = load_reference(tmp_path / "exact")
    mx("quantize", tmp_path / "packed", tmp_path / "widened.gguf", "--type", "F32")
    widened = read_tensors(tmp_path / "widened.gguf")
    for name, expected in mixtral_tensors(reference).items():
        limit = 0 if "gate_inp" in name else weight_error * np.linalg.norm(expected)
        assert np.linalg.norm(widened[name][1] - expected) <= limit, name

    # Activations are rounded to 8 bits, so the yardstick is the same weights in a Q8_0 file.
    mx("quantize", tmp_path / "exact", tmp_path / "q8_0.gguf", "--type", "Q8_0")
    expected = reference_logprobs(reference, IDS)
    packed, q8_0 = (
        np.abs(mx_json("score", path, "--ids", id_list(IDS))["logprobs"] - expected).mean()
        for path in (tmp_path / "packed", tmp_path / "q8_0.gguf")
    )
    record_property("logprob_error", packed)
    assert packed < 1.2 * q8_0


def test_leaving_gate_unquantised_does_not_leave_gate_proj(tmp_path):
    model = random_model("qwen3_moe", **SIZES, moe_intermediate_size=128, head_dim=32)
    write_pair(tmp_path, awq, AWQ, model)
    stored = load_file(tmp_path / "packed/model.safetensors")
    assert "model.layers.0.mlp.gate.weight" in stored
    assert "model.layers.0.mlp.experts.0.gate_proj.qweight" in stored

    for form in ("packed", "exact"):
        mx("quantize", tmp_path / form, tmp_path / f"{form}.gguf", "--type", "F32")
    packed, exact = read_tensors(tmp_path / "packed.gguf"), read_tensors(tmp_path / "exact.gguf")
    for name in ("blk.0.ffn_gate_inp.weight", "blk.0.ffn_gate_exps.weight"):
        assert (packed[name][1] == exact[name][1]).all(), name


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"bits": 3}, "bits"),
        ({"version": "gemv"}, "gemv"),
        ({"group_size": 32}, "qzeros"),
    ],
)
def test_the_unknown_is_refused_by_name(tmp_path, change, named):
    write_pair(tmp_path, awq, AWQ)
    edit_config(tmp_path / "packed", quantization_config=AWQ | change)
    assert named in mx("score", tmp_path / "packed", "--ids", "1,2", status=1)
