import zipfile

import pytest
from programs import ROOT, WARNINGS, run


@pytest.fixture(scope="session")
def materials(tmp_path_factory, tiny_mixtral, tiny_chat_model, tiny_adapter):
    """A folder of what each language's own tests work on."""
    from random_models import byte_tokenizer, random_model
    from random_t5 import random_t5
    from safetensors.torch import load_file

    folder = tmp_path_factory.mktemp("matériel 材料 😀")
    (folder / "mixtral").symlink_to(tiny_mixtral)
    (folder / "chat").symlink_to(tiny_chat_model)
    (folder / "lora é").symlink_to(tiny_adapter)
    merged, lora = random_model("mixtral"), load_file(tiny_adapter / "adapter_model.safetensors")
    a, b = (lora[name] for name in sorted(lora))
    merged.model.layers[0].self_attn.o_proj.weight.data += b @ a
    models = {
        "merged": merged,
        "switch": random_t5(),
        # A prompt that fills this one's context takes many seconds.
        "slow": random_model("mixtral", max_position_embeddings=1 << 17),
    }
    for name, model in models.items():
        model.save_pretrained(folder / name)
        byte_tokenizer().save(str(folder / name / "tokenizer.json"))

    with (folder / "packed").open("wb") as packed:  # a ZIP at offset 100
        with zipfile.ZipFile(folder / "mixtral.zip", "w") as archive:
            for file in tiny_mixtral.iterdir():
                archive.write(file, file.name)
        packed.write(bytes(100) + (folder / "mixtral.zip").read_bytes())

    plugin = [ROOT / "examples/plugin/example_backend.c", "-lm", "-o", folder / "plugin.so"]
    run("cc", "-O2", *WARNINGS, "-shared", "-fPIC", f"-I{ROOT}/include", *plugin)
    return folder
