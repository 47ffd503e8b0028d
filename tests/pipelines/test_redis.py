"""Rows from one healthy server, and the settings that reach it."""

import asyncio
import json
import math
import tempfile
import tracemalloc

import pytest
import trustme

from duetime.errors import SetupError
from duetime.pipelines.features.redis.connection import MAX_REPLY
from duetime.pipelines.features.redis.rows import TOO_LARGE
from duetime.pipelines.features.redis.store import RedisStore
from duetime.pipelines.features.store import MAX_ROW, MAX_WAITING_KEYS
from tests.pipelines.asking import Asked, on_loop, opened
from tests.support.certificates import certify
from tests.support.redis import feature_settings, free_port, redis_server, tls_options


@pytest.fixture
def server():
    with redis_server() as server:
        yield server


def reading(*urls, **settings):
    return opened(RedisStore(feature_settings(*urls, **settings)))


async def refusal(*urls, **settings):
    with pytest.raises(SetupError) as raised:
        async with reading(*urls, **settings):
            pass
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


@on_loop
async def test_a_hash_gives_its_fields_and_then_its_timestamp(server):
    client = server.client()
    client.hset("whole", mapping={"a": 1, "b%s": 2, "at": 3, "other": 4})
    client.hset(b"%d\r\n\xff", "b%s", 5)
    client.set("text", "secret")
    async with reading(server.url, fields=("a", "b%s"), timestamp="at") as store:
        *rows, wrong = await Asked(store, b"whole", b"%d\r\n\xff", b"", b"absent", b"text")
    assert rows == [[b"1", b"2", b"3"], [None, b"5", None], None, None]
    assert 'set format = "json" or "vector"' in wrong.because
    assert store.title == f"Redis at 127.0.0.1:{server.port}"


@on_loop
async def test_json_is_read_as_python_and_windows_write_it(server):
    good = [b'{"b": [1, 2], "a": "x"}', b'\xef\xbb\xbf{"a": 1}', json.dumps({"a": -math.inf, "b": math.nan})]
    bad = [b"[1]", b"null", b"", b"{", b'{"a": "\xff"}', b"[" * 100_000, b'{"a": ' + b"9" * 5000 + b"x}"]
    values = {b"%d" % number: value for number, value in enumerate(good + bad)}
    server.client().mset(values)
    server.client().hset("hash", "a", 1)
    async with reading(server.url, format="json") as store:
        plain, marked, odd, *others, absent, wrong = await Asked(store, *values, b"absent", b"hash")
    assert (plain, marked, absent) == (["x", [1, 2]], [1, None], None)
    assert odd[0] == -math.inf and math.isnan(odd[1])
    assert all("not a JSON object" in row.because for row in others)
    assert 'set format = "hash"' in wrong.because


@on_loop
async def test_a_vector_comes_as_it_is_from_the_database_in_the_url(server):
    server.client(db=3).mset({"v": b"\0\r\n\xff", "empty": b""})
    async with reading(f"valkey://127.0.0.1:{server.port}/3", format="vector") as store:
        assert await Asked(store, b"v", b"empty", b"absent") == [b"\0\r\n\xff", b"", None]


@on_loop
async def test_a_unix_socket():
    with tempfile.TemporaryDirectory() as folder, redis_server("--unixsocket", f"{folder}/s") as server:
        server.client().hset("k", "a", 1)
        async with reading(f"unix:{folder}/s") as store:
            assert await Asked(store, b"k") == [[b"1", None]]


@on_loop
async def test_lookups_that_are_no_longer_wanted_do_not_shift_the_replies(server):
    server.client().mset({number: number for number in range(3000)})
    async with reading(server.url, format="vector") as store:
        server.client().config_resetstat()
        lookups = [Asked(store, b"%d" % number) for number in range(3000)]
        for lookup in lookups[0::3]:
            lookup.is_wanted = False
        await asyncio.sleep(0)
        for lookup in lookups[1::3]:
            lookup.is_wanted = False
        assert await asyncio.gather(*lookups[2::3]) == [list(each.keys) for each in lookups[2::3]]
    assert not any(lookup.done() for lookup in lookups if not lookup.is_wanted)
    assert server.client().info("commandstats")["cmdstat_get"]["calls"] == 2000


@on_loop
async def test_the_keys_that_wait_are_limited(server):
    async with reading(server.url) as store:
        most, extra = Asked(store, *[b"k"] * MAX_WAITING_KEYS), Asked(store, b"k")
        assert "keys waiting already" in extra.result()
        assert await most == [None] * MAX_WAITING_KEYS
        assert await Asked(store, b"k") == [None]


@pytest.mark.parametrize("form", ["hash", "vector"])
@on_loop
async def test_a_huge_row_costs_neither_memory_nor_its_neighbours(server, form):
    client = server.client()
    for key, size in {"small": 1, "most": MAX_ROW, "over": MAX_ROW + 1, "huge": 6 * MAX_REPLY}.items():
        client.hset(key, "a", b"x" * size) if form == "hash" else client.set(key, b"x" * size)
    async with reading(server.url, format=form) as store:
        small, most = await Asked(store, b"small", b"most")
        assert most != TOO_LARGE
        tracemalloc.start()
        try:
            first = Asked(store, b"small", b"over", *[b"huge"] * 5, b"absent", b"small")
            assert await Asked(store, b"small") == [small]
            assert tracemalloc.get_traced_memory()[1] < 5 * MAX_REPLY
        finally:
            tracemalloc.stop()
        assert await first == [small, *[TOO_LARGE] * 6, None, small]


@on_loop
async def test_a_password_that_is_missing_wrong_or_needless(server):
    assert "leave password_env out" in await refusal(server.url, password="hunter2")
    server.client().config_set("requirepass", "right")
    many = [f"field{number}" for number in range(23)]
    assert "asks for a password" in await refusal(server.url, fields=many)
    assert "refused the user or the password" in await refusal(server.url, password="hunter2")
    async with reading(server.url, password="right") as store:
        assert await Asked(store, b"k") == [None]


@on_loop
async def test_a_user_needs_only_to_read_its_keys(server):
    server.client().execute_command("ACL", "SETUSER", "reader", "on", ">hunter2", "~card:*", "+hmget")
    user = {"username": "reader", "password": "hunter2"}
    assert "add +get to its ACL" in await refusal(server.url, format="json", **user)
    assert "add +select to its ACL" in await refusal(f"{server.url}/1", **user)
    assert "add their pattern" in await refusal(server.url, key_texts=("shop:", ""), **user)
    async with reading(server.url, key_texts=("", ""), **user) as store:
        allowed, forbidden = await Asked(store, b"card:1", b"shop:1")
    assert allowed is None and "may not read the key" in forbidden.because


@on_loop
async def test_a_server_of_another_kind_than_the_settings_say(server):
    assert "no database of that number" in await refusal(f"{server.url}/99")
    assert "leave cluster out" in await refusal(server.url, cluster=True)
    assert "is not a sentinel" in await refusal(server.url, sentinel="main")


@on_loop
async def test_tls_with_and_without_a_client_certificate(tmp_path):
    certify(tmp_path)
    trustme.CA().cert_pem.write_to_path(tmp_path / "stranger.pem")
    port = free_port()
    url, ca = f"rediss://127.0.0.1:{port}", tmp_path / "ca.pem"
    with redis_server(*tls_options(tmp_path, port)) as server:
        assert "fails the check" in await refusal(url, ca=tmp_path / "stranger.pem")
        try:  # the server's alert may be overtaken by its hanging up
            async with reading(url, ca=ca) as store:
                problem = store.problem
        except SetupError as error:
            problem = str(error)
        assert "client_cert" in problem
        own = {"client_cert": tmp_path / "cert.pem", "client_key": tmp_path / "key.pem"}
        async with reading(url, ca=ca, **own) as store:
            assert await Asked(store, b"k") == [None]
            server.freeze()
            while store.problem is None:
                lookup = Asked(store, b"k")
                await asyncio.sleep(0.02)
                lookup.give_up()
            server.thaw()
        async with reading(f"redis://127.0.0.1:{port}") as store:
            assert "rediss://" in store.problem


@pytest.mark.parametrize(
    ("urls", "settings", "remedy"),
    [
        *[
            ([url], {}, "expected each url as redis://")
            for url in (
                "127.0.0.1:1",
                "http://127.0.0.1:1",
                "redis://",
                "redis://127.0.0.1:0",
                "redis://127.0.0.1:hunter2",
                "redis://:hunter2@127.0.0.1:1",
                "redis://127.0.0.1:1/-1",
                "unix:",
            )
        ],
        (["redis://127.0.0.1:1", "rediss://127.0.0.1:2"], {"cluster": True}, "make them alike"),
        (["unix:/absent"], {"cluster": True}, "Unix socket"),
        (["redis://127.0.0.1:1"], {"ca": __file__}, "start it with rediss://"),
        (["rediss://127.0.0.1:1"], {"ca": __file__}, "as ca"),
        (["rediss://127.0.0.1:1"], {"client_cert": "absent.pem"}, "as client_cert"),
    ],
)
@on_loop
async def test_settings_that_cannot_work(urls, settings, remedy):
    with pytest.raises(SetupError, match=remedy) as raised:
        RedisStore(feature_settings(*urls, **settings))
    assert "hunter2" not in str(raised.value)
