"""Text to ids and back."""

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._chat import Conversation, request_json
from ._handle import Handle, Resource
from ._values import Ids, Path, buffer_array, buffer_bytes, int32_array, text_flags, utf8


class Tokenizer(Resource):
    """A vocabulary. Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        """Loads a tokenizer.json, a SentencePiece model, or the tokenizer of a model's folder."""
        self._handle_if_open = Handle(_native.mx_tokenizer_load(path), _native.mx_tokenizer_free)

    def encode(
        self, text: str, *, parse_control: bool = False, bos: bool = False
    ) -> NDArray[np.int32]:
        """Gives the ids of `text`. Names such as "[INST]" stay text without `parse_control`."""
        data, flags = utf8(text), text_flags(parse_control, bos)
        ids = _native.mx_tokenizer_encode(self._handle, data, len(data), flags)
        return buffer_array(ids, np.int32)

    def encode_chat(self, conversation: Conversation) -> NDArray[np.int32]:
        """Gives the ids that `Session.set_chat` would put in a session."""
        data = request_json(conversation)
        ids = _native.mx_tokenizer_encode_chat(self._handle, data, len(data))
        return buffer_array(ids, np.int32)

    def decode(self, ids: Ids) -> str:
        """Gives the text of `ids`. Control tokens have none."""
        array = int32_array(ids)
        return buffer_bytes(_native.mx_tokenizer_decode(self._handle, array, len(array))).decode()
