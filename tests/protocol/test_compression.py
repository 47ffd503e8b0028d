import gzip
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duetime.errors import Invalid, TooLarge, Unsupported
from duetime.protocol.compression import MAX_GZIP_MEMBERS, choose_coding, compress, decompress

LIMIT = 1000

each_coding = pytest.mark.parametrize(("coding", "library"), [(b"gzip", gzip), (b"deflate", zlib)])


@each_coding
@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(plain=st.binary(max_size=LIMIT))
def test_both_ways_agree_with_the_standard_library(coding, library, plain):
    assert decompress(library.compress(plain), coding, LIMIT) == plain
    assert library.decompress(compress(plain, coding)) == plain


@each_coding
def test_the_limit_applies_after_decompression(coding, library):
    assert decompress(library.compress(bytes(LIMIT)), coding, LIMIT) == bytes(LIMIT)
    with pytest.raises(TooLarge, match="once decompressed"):
        decompress(library.compress(bytes(LIMIT + 1)), coding, LIMIT)


@each_coding
def test_a_bomb_is_never_unpacked(coding, library):
    bomb = library.compress(bytes(2**24))
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            decompress(bomb, coding, LIMIT)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@each_coding
def test_cut_or_damaged_data_is_invalid(coding, library):
    whole = library.compress(b"some text, some more text")
    for end in range(len(whole)):
        with pytest.raises(Invalid, match="cut short"):
            decompress(whole[:end], coding, LIMIT)
    for damaged in (b"{} is not compressed", whole + b"more", whole[:-1] + bytes([whole[-1] ^ 1])):
        with pytest.raises(Invalid, match=f"not the {coding.decode()} data"):
            decompress(damaged, coding, LIMIT)


def test_gzip_members_share_the_limit_and_are_counted():
    member = gzip.compress(b"a")
    assert decompress(member * MAX_GZIP_MEMBERS, b"gzip", MAX_GZIP_MEMBERS) == b"a" * MAX_GZIP_MEMBERS
    with pytest.raises(TooLarge):
        decompress(member * 3, b"gzip", 2)
    with pytest.raises(Invalid, match=f"more than {MAX_GZIP_MEMBERS}"):
        decompress(member * (MAX_GZIP_MEMBERS + 1), b"gzip", LIMIT)


def test_names_of_codings():
    assert decompress(b"a", b"identity", LIMIT) == decompress(b"a", b"", LIMIT) == b"a"
    assert decompress(gzip.compress(b"a"), b" X-Gzip ", LIMIT) == b"a"
    with pytest.raises(Unsupported, match="'br' is not supported; use gzip or deflate"):
        decompress(b"a", b"br", LIMIT)


@pytest.mark.parametrize(
    ("accepted", "chosen"),
    [
        (b"gzip", b"gzip"),
        (b"deflate, gzip, br, zstd", b"deflate"),
        (b"br, GZIP", b"gzip"),
        (b"gzip;q=0.5, deflate ; Q=0.8", b"deflate"),
        (b"br,\tgzip;\tq=0.1", b"gzip"),
        (b"gzip;q=high, deflate;q=0.1", b"deflate"),
        (b"gzip, identity;q=0.5", b"gzip"),
        (b"gzip;q=0.5, identity", None),
        (b"gzip;q=0, deflate;q=0.000", None),
        (b"gzip;q=nan", None),
        (b"br", None),
        (b"*", None),
        (b",;", None),
    ],
)
def test_the_heaviest_accepted_coding_is_chosen(accepted, chosen):
    assert choose_coding(accepted) == chosen
