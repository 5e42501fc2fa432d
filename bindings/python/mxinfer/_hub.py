"""Downloads from the Hugging Face hub."""

import glob
import re
from pathlib import Path

_SETTINGS = ["*config.json", "params.json", "chat_template.json", "*.jinja"]
_VOCABULARY = ["tokenizer.*", "*.model", "special_tokens_map.json", "added_tokens.json"]
# A repository often has the same weights in several formats. The first that it has is enough.
_WEIGHTS = ["model*.safetensors*", "consolidated*.safetensors*", "pytorch_model*.bin*"]


def download(name: str, revision: str | None, gguf_file: str | None) -> Path:
    if Path(name).exists():
        return Path(name, gguf_file or "")

    from huggingface_hub import snapshot_download  # slow to import

    def fetch(*patterns: str) -> Path:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))

    if gguf_file is not None:
        return fetch(re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(gguf_file))) / gguf_file
    for weights in _WEIGHTS:
        folder = fetch(*_SETTINGS, *_VOCABULARY, weights)
        if any(folder.glob(weights)):
            break
    return folder
