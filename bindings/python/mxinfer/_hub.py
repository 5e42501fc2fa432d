"""Downloads from the Hugging Face hub."""

from pathlib import Path

_SMALL_FILES = ["config.json", "*_config.json", "tokenizer.json", "*.model", "added_tokens.json"]
_SAFETENSORS = ["model*.safetensors", "model.safetensors.index.json"]
_PYTORCH = ["pytorch_model*.bin", "pytorch_model.bin.index.json"]


def download(name: str, revision: str | None) -> Path:
    """Fetches only what mx reads: a repository often has the same weights in several formats."""
    from huggingface_hub import snapshot_download  # slow to import

    def fetch(patterns: list[str]) -> Path:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))

    folder = fetch(_SMALL_FILES + _SAFETENSORS)
    return folder if any(folder.glob("model*.safetensors")) else fetch(_PYTORCH)
