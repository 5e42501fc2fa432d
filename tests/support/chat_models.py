"""Random models that can hold a conversation."""

import json
import shutil
from pathlib import Path

from random_models import byte_tokenizer, random_model

TEMPLATE = """
{%- if tools %}{{ tools | tojson }} Write <tool_call>{"name", "arguments"}</tool_call>.{% endif %}
{%- for message in messages %}<|start|>{{ message.role }}: {{ message.content or '' }}
  {%- for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>
  {%- endfor %}<|end|>
{%- endfor %}{# A reply may open with <think>, which </think> closes. #}
{%- if add_generation_prompt %}<|start|>assistant: {% endif %}"""
END = 257
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Oslo", "北京"]}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}


def save_chat_model(folder: Path) -> Path:
    """With a token for each byte, and its own template."""
    random_model("mixtral", eos_token_id=END, max_position_embeddings=1 << 17).save_pretrained(
        folder
    )
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"chat_template": TEMPLATE, "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def save_mistral_model(folder: Path, vocabulary: Path, size: int) -> Path:
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "max_position_embeddings": 4096}
    random_model("mixtral", vocab_size=size, **sizes).save_pretrained(folder)
    shutil.copy(vocabulary, folder / "tokenizer.model")
    return folder
