"""Cuts a caller's JPEG, PNG or PPM down to what its pixels need, before Pillow sees it.

Pillow reads metadata in Python, inflates every text chunk, and has only process-wide limits for both.
"""

import base64
import binascii
import re
import struct
import zlib
from typing import Literal, NamedTuple

from duetime.errors import Invalid, TooLarge, quoted

MAX_JPEG_SEGMENTS = 1024
MAX_JPEG_TABLES = 2**16  # bytes; a camera writes under 1,000
MAX_JPEG_SCANS = 100  # each is a pass over the whole picture; encoders write about 10
MAX_PNG_CHUNKS = 2**16
MAX_EXIF_ENTRIES = 512

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_PPM = tuple(b"P6" + bytes([space]) for space in b" \t\r\n")
_PPM_HEADER = re.compile(rb"P6" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})" * 3 + rb"\s")
_MAX_PPM_HEADER = 1024
_DATA_URL = re.compile(rb"\s{0,16}data:[^,]{0,256};base64,", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_MARKER = re.compile(rb"\xff([^\x00\xff])(..)", re.DOTALL)
_MAX_GAP = 4096  # bytes of filler between two segments, which some cameras leave
_SCAN, _EXIF_SEGMENT = 0xDA, 0xE1
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_METADATA = {*range(0xE0, 0xF0), 0xFE}
_COLOUR_SPACE_MARKS = (b"JFIF", b"Adobe")
_ORIENTATION_TAG = 0x0112


class BareFile(NamedTuple):
    format: Literal["JPEG", "PNG"]
    content: bytes
    orientation: int
    """As EXIF numbers them; 1 is upright."""


class RawFrame(NamedTuple):
    width: int
    height: int
    rgb: memoryview


def bare_file(element: bytes) -> BareFile | RawFrame:
    """From a file's bytes, their base64 text, or a data: URL."""
    content = element if element.startswith((_JPEG, _PNG, *_PPM)) else _from_base64(element) or element
    if content.startswith(_JPEG):
        return _bare_jpeg(content)
    if content.startswith(_PNG):
        return _bare_png(content)
    if content.startswith(_PPM):
        return _raw_frame(content)
    raise Invalid(
        "expected a JPEG, PNG or binary PPM file, as its bytes, their base64 text or a data: URL, "
        f"got {quoted(content, 24) if content else 'nothing'}"
    )


def cut_short(format: str) -> Invalid:
    return Invalid(f"the {format} is damaged or cut short; send the whole file")


def _from_base64(text: bytes) -> bytes:
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    text = text.translate(_FROM_URL_SAFE, b" \t\r\n")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except binascii.Error:
        return b""


def _raw_frame(content: bytes) -> RawFrame:
    if not (header := _PPM_HEADER.match(content, 0, _MAX_PPM_HEADER)):
        raise cut_short("PPM")
    width, height, brightest = map(int, header.groups())
    if brightest != 255:
        raise Invalid(f"the PPM's levels go up to {brightest}; send one with 8 bits a channel, up to 255")
    rgb = memoryview(content)[header.end() :]
    # Spare bytes mean padded rows or a fourth channel, which would be read as a sheared picture.
    if not 0 < width * height * 3 == len(rgb):
        raise Invalid(
            f"the PPM is {width}x{height} and has {len(rgb)} bytes of pixels; "
            "send the whole file, with three bytes for each pixel and nothing after them"
        )
    return RawFrame(width, height, rgb)


def _bare_jpeg(content: bytes) -> BareFile:
    header, exif, end, one_scan_of = bytearray(content[:2]), b"", 2, b""
    for _ in range(MAX_JPEG_SEGMENTS):
        if not (marker := _MARKER.search(content, end, end + _MAX_GAP)):
            raise cut_short("JPEG")
        kind, end = marker[1][0], marker.start(2) + max(2, int.from_bytes(marker[2], "big"))
        body = content[marker.end() : end]
        if kind == _SCAN:
            # The decoder stops after a sequential scan of every component. A phone may put a video behind it.
            if body[:1] != one_scan_of and content.count(b"\xff\xda", marker.start()) > MAX_JPEG_SCANS:
                raise TooLarge(f"the JPEG has over {MAX_JPEG_SCANS} scans; save it again, as a baseline JPEG")
            return BareFile("JPEG", b"".join([header, memoryview(content)[marker.start() :]]), _turn(exif))
        if kind in _SEQUENTIAL_FRAMES:
            one_scan_of = body[5:6]
        if kind == _EXIF_SEGMENT and body.startswith(b"Exif\0\0"):
            exif = exif or body
        elif kind not in _METADATA:
            header += marker[0] + body
        elif body.startswith(_COLOUR_SPACE_MARKS):
            header += marker[0][:2] + struct.pack(">H", len(body[:14]) + 2) + body[:14]  # less its thumbnail
        if len(header) > MAX_JPEG_TABLES:
            raise TooLarge(f"the JPEG has over {MAX_JPEG_TABLES} bytes of tables; save it again")
    raise TooLarge(f"the JPEG has over {MAX_JPEG_SEGMENTS} segments; save it again without its metadata")


def _bare_png(content: bytes) -> BareFile:
    view, end = memoryview(content), len(_PNG)
    single: dict[bytes, memoryview] = {}
    pixels = []
    for _ in range(MAX_PNG_CHUNKS):
        if end + 8 > len(content):
            raise cut_short("PNG")
        length, kind = struct.unpack_from(">I4s", content, end)
        chunk = view[end : (end := end + length + 12)]
        if kind == b"IDAT":
            pixels.append(chunk[8:-4])
        elif kind in (b"IHDR", b"PLTE", b"tRNS", b"eXIf"):
            single.setdefault(kind, chunk)
        elif kind == b"IEND":
            exif = bytes(single.pop(b"eXIf", b"")[8:-4])
            # As one chunk, since the decoder would wait for the GIL again after each.
            data = b"".join([b"IDAT", *pixels])
            merged = struct.pack(">I", len(data) - 4), data, struct.pack(">I", zlib.crc32(data))
            return BareFile("PNG", b"".join([_PNG, *single.values(), *merged, chunk]), _turn(exif))
    raise TooLarge(f"the PNG has over {MAX_PNG_CHUNKS} chunks; save it again without its metadata")


def _turn(exif: bytes) -> int:
    """Damaged EXIF data counts as upright, as it does in a viewer."""
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(f"{order}I", tiff, 4)
        (entries,) = struct.unpack_from(f"{order}H", tiff, start)
        for entry in range(min(entries, MAX_EXIF_ENTRIES)):
            tag, kind, _, value = struct.unpack_from(f"{order}HHI4s", tiff, start + 2 + 12 * entry)
            if tag == _ORIENTATION_TAG:
                return int(struct.unpack_from(order + ("I" if kind == 4 else "H"), value)[0])
    except struct.error:
        pass
    return 1
