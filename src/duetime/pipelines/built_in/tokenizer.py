"""Loads a Hugging Face tokenizer, and hides the differences between `tokenizers` 0.2x and 1.x."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from duetime.config.text_files import read_text
from duetime.errors import SetupError, needs_extra, one_line
from duetime.runtimes import hugging_face

MAX_TOKENIZER_BYTES = 256 * 2**20
FILE_NAME = "tokenizer.json"
PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>")  # for the many files that set no padding

Texts = list[str] | list[tuple[str, str]]


class Tokenizer:
    """It cuts on the right, the longer text of a pair first, and never pads."""

    def __init__(self, location: str, max_length: int) -> None:
        if find_spec("tokenizers") is None:
            raise needs_extra("a text stage", "text")
        library = import_module("tokenizers")
        self.version: str = library.__version__
        self._max_length = max_length
        path = _find(location)
        text = read_text(path, MAX_TOKENIZER_BYTES)
        try:
            self._inner: Any = library.Tokenizer.from_str(text)
            self._is_old = not hasattr(self._inner, "compile")
            pad_id = self._prepare_old() if self._is_old else self._prepare_new(library)
        except Exception as error:
            raise SetupError(
                f"{path} is not a tokenizer that tokenizers {self.version} can read "
                f"({one_line(error, 200)}); give the model's {FILE_NAME}"
            ) from None
        known = [pad_id, *map(self._inner.token_to_id, PAD_TOKENS), 0]
        self.pad_id: int = next(each for each in known if each is not None)

    def _prepare_new(self, library: Any) -> int | None:
        library.set_max_threads(1)  # the scheduler gives a stage one core
        padding, self._inner.padding = self._inner.padding, None
        self._inner.truncation = library.Truncation(self._max_length)
        self._inner = self._inner.compile()
        return None if padding is None else int(padding.pad_id)

    def _prepare_old(self) -> int | None:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        padding = self._inner.padding
        self._inner.no_padding()
        self._inner.no_truncation()
        return None if padding is None else int(padding["pad_id"])

    def encode(self, texts: Texts) -> list[Any]:
        """Encodings, with `ids` and `type_ids`. In 0.2x only the batch calls release the GIL."""
        if not self._is_old:
            return list(self._inner.encode_batch(texts))
        # Its own truncation joins each cut-off piece of one text to each of the other's, which takes
        # gigabytes for one long pair.
        rows = [[text] if isinstance(text, str) else text for text in texts]
        flat = [text for row in rows for text in row]
        parts = iter(self._inner.encode_batch_fast(flat, add_special_tokens=False))
        return [self._join([next(parts) for _ in row]) for row in rows]

    def _join(self, parts: list[Any]) -> Any:
        room = max(0, self._max_length - self._inner.num_special_tokens_to_add(len(parts) == 2))
        for index, part in enumerate(sorted(parts, key=len)):
            kept = min(len(part), room // (len(parts) - index))
            # The second cut forgets the pieces that the first cut off.
            part.truncate(kept + 1)
            part.truncate(kept)
            room -= kept
        return self._inner.post_process(*parts)


def _find(location: str) -> Path:
    if location.startswith(hugging_face.SCHEME):
        return hugging_face.download_tokenizer(location)
    if "://" in location:
        raise SetupError(f"{location}: expected a {FILE_NAME}, its folder, or hf://OWNER/REPO")
    path = Path(location) / FILE_NAME if os.path.isdir(location) else Path(location)  # noqa: PTH112
    if not os.path.isfile(path):  # noqa: PTH113 (Path's own raises where it may not look)
        raise SetupError(
            f"{path} is missing, or is not a file; give a {FILE_NAME}, its folder, or hf://OWNER/REPO"
        )
    return path
