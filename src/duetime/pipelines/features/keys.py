"""Makes the key of each row from a request's values."""

from collections.abc import Hashable, Sequence

from duetime.errors import Invalid, SetupError
from duetime.pipelines.features.store import MAX_KEY
from duetime.pipelines.feeds import described
from duetime.pipelines.step import Value
from duetime.tensors import DTYPES, Tensors


class Keys:
    def __init__(self, parts: Sequence[Value], texts: Sequence[str] | None) -> None:
        """`texts` go round the parts. With None, a key is a tuple of them."""
        for part in parts:
            if DTYPES[part.spec.datatype].kind not in "iuO" or part.spec.shape not in ((-1,), (-1, 1)):
                raise SetupError(
                    f"a key is made of BYTES or whole numbers, one a row, but {described(part.spec)}"
                )
        self._slots = [part.slot for part in parts]
        self._form = None
        if texts is not None:
            fields = [b"%b" if part.spec.datatype == "BYTES" else b"%d" for part in parts]
            escaped = [text.encode().replace(b"%", b"%%") for text in texts]
            self._form = b"".join(text + field for text, field in zip(escaped, [*fields, b""], strict=True))

    def __call__(self, inputs: Tensors, rows: int) -> Sequence[Hashable]:
        if rows == 1 and self._form is not None and len(self._slots) == 1:  # the usual case
            if len(key := self._form % inputs[self._slots[0]].item()) > MAX_KEY:
                raise too_long()
            return (key,)
        columns = [inputs[slot].ravel().tolist() for slot in self._slots]
        parts = zip(*columns, strict=True) if columns else [()] * rows
        if (form := self._form) is None:
            return [tuple(map(_as_json, each)) for each in parts]
        keys = [form % each for each in parts]
        if max(map(len, keys)) > MAX_KEY:
            raise too_long()
        return keys


def _as_json(part: bytes | int) -> str | int:
    if isinstance(part, int):
        return part
    if len(part) > MAX_KEY:
        raise too_long()
    try:
        return part.decode()
    except UnicodeDecodeError:
        raise Invalid("a key is not UTF-8 text, which its store needs") from None


def too_long() -> Invalid:
    return Invalid(f"a key is over {MAX_KEY} bytes")
