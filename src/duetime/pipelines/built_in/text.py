"""The `text` stage: UTF-8 text in, a transformer's token tensors out."""

from typing import Any

import numpy as np

from duetime.config.built_in_settings import TextSettings
from duetime.config.units import format_size
from duetime.errors import Invalid, RequestError, SetupError, TooLarge, one_line
from duetime.pipelines.built_in.base import BuiltIn, row_of
from duetime.pipelines.built_in.tokenizer import Texts, Tokenizer
from duetime.tensors import Signature, Tensor, Tensors, TensorSpec, object_tensor

MAX_REQUEST_TEXT = 2**20  # bytes; but one row of the longest texts always fits
MAX_REQUEST_TOKENS = 2**22  # with padding

OUTPUTS = ("input_ids", "attention_mask", "token_type_ids")
SAMPLE = b"The parcel left our warehouse on Monday, but the customer says that it has not arrived yet."


class TextRuntime(BuiltIn):
    def __init__(self, settings: TextSettings) -> None:
        self._settings = settings
        self._names = [settings.input] if settings.pair is None else [settings.input, settings.pair]
        self._max_total = max(MAX_REQUEST_TEXT, settings.max_text * len(self._names))
        self._tokenizer = Tokenizer(settings.tokenizer, settings.max_length)
        self.signature = Signature(
            [TensorSpec(name, "BYTES", (-1,)) for name in self._names],
            [TensorSpec(settings.prefix + name, "INT64", (-1, -1)) for name in OUTPUTS],
        )
        self.description = f"tokenizers {self._tokenizer.version}, to at most {settings.max_length} tokens"
        self.sample = {name: object_tensor([SAMPLE[: settings.max_text]], (1,)) for name in self._names}
        try:
            (empty,) = self._encode([""] if settings.pair is None else [("", "")])
        except RequestError as error:
            raise SetupError(f"{settings.tokenizer} does not work: {error}") from None
        if settings.max_length < (least := len(empty) + len(self._names)):
            raise SetupError(
                f"max_length {settings.max_length} leaves no room for text beside the tokenizer's "
                f"{len(empty)} special tokens; set it to {least} or more"
            )

    def run(self, inputs: Tensors) -> Tensors:
        settings = self._settings
        columns = [self._decoded(name, inputs[name]) for name in self._names]
        if (total := sum(len(text) for name in self._names for text in inputs[name])) > self._max_total:
            raise TooLarge(
                f"{settings.input!r}: the texts have {total} bytes together, over the limit of "
                f"{format_size(self._max_total)}; send fewer in one request"
            )
        texts = columns[0] if settings.pair is None else list(zip(columns[0], columns[1], strict=True))
        tensors = self._padded(self._encode(texts))
        return dict(zip(self.signature.outputs, tensors, strict=True))

    def _decoded(self, name: str, elements: Tensor) -> list[str]:
        texts = []
        for row, element in enumerate(elements):
            if len(element) > self._settings.max_text:
                raise TooLarge(
                    f"{row_of(name, row)}: the text has {len(element)} bytes, over the limit of "
                    f"{format_size(self._settings.max_text)}; shorten it, or raise max_text"
                )
            try:
                texts.append(element.decode())
            except UnicodeDecodeError as error:
                raise Invalid(
                    f"{row_of(name, row)}: byte {error.start} is not UTF-8; send the text as UTF-8"
                ) from None
        return texts

    def _encode(self, texts: Texts, first_row: int = 0) -> list[Any]:
        try:
            return self._tokenizer.encode(texts)
        except Exception as error:  # such as an unknown word, where the vocabulary has no token for those
            if len(texts) <= 1:
                raise Invalid(
                    f"{row_of(self._settings.input, first_row)}: the tokenizer cannot encode the text "
                    f"({one_line(error, 200)}); change the text, or the tokenizer"
                ) from None
        # The library does not say which row it was.
        return [self._encode(texts[row : row + 1], row)[0] for row in range(len(texts))]

    def _padded(self, encodings: list[Any]) -> tuple[Tensor, Tensor, Tensor]:
        settings, rows = self._settings, len(encodings)
        longest = max([1, *map(len, encodings)])
        width = min(longest + -longest % settings.pad_to_multiple, settings.max_length)
        if rows * width > MAX_REQUEST_TOKENS:
            raise TooLarge(
                f"{settings.input!r}: {rows} rows of {width} tokens are over the limit of "
                f"{MAX_REQUEST_TOKENS} tokens; send fewer in one request"
            )
        ids = np.full((rows, width), self._tokenizer.pad_id, np.int64)
        mask, types = np.zeros_like(ids), np.zeros_like(ids)
        for row, encoding in enumerate(encodings):
            length = len(encoding)
            ids[row, :length], mask[row, :length], types[row, :length] = encoding.ids, 1, encoding.type_ids
        return ids, mask, types
