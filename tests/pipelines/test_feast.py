"""The Feast store against a stub that misbehaves. `tests/foreign/with_feast.py` tries the real server."""

import asyncio
import contextlib
import json
import ssl

import pytest

from duetime.config.pipeline_settings import FeastSettings, FeatureSettings, ValueType
from duetime.errors import SetupError
from duetime.pipelines.features import feast
from duetime.pipelines.features.feast import MAX_BATCH_KEYS, MAX_BATCHES, FeastStore
from duetime.pipelines.features.store import MAX_ROW, SILENT_NS, Unreadable
from tests.pipelines.asking import Asked, on_loop, opened, until
from tests.support.certificates import certify
from tests.support.places import free_ports

A, B = ("a",), ("b",)
SPECIAL = {"old": ("x", "OUTSIDE_MAX_AGE"), "null": (0, "NULL_VALUE"), "large": ("x" * MAX_ROW, "PRESENT")}


def http(status, body=b""):
    return b"HTTP/1.1 %d Any\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


class Stub:
    """A card's one feature is its name in capitals."""

    def __init__(self):
        self.heads, self.asked, self.writers = [], [], []
        self.reply = None
        self.gate = asyncio.Event()
        self.gate.set()

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while True:
                self.heads.append(head := await reader.readuntil(b"\r\n\r\n"))
                body = await reader.readexactly(int(head.split(b"Content-Length: ")[1].split()[0]))
                self.asked.append(cards := json.loads(body)["entities"]["card_id"])
                await self.gate.wait()
                if not writer.is_closing():
                    writer.write(self.reply or self.answer(cards))

    def answer(self, cards):
        if "secret" in cards:
            return http(500, b'"cannot take secret"')
        values, statuses = zip(*(SPECIAL.get(card, (card.upper(), "PRESENT")) for card in cards), strict=True)
        results = [{"values": values, "statuses": statuses}]
        return http(200, json.dumps({"metadata": {"feature_names": ["name"]}, "results": results}).encode())


@contextlib.asynccontextmanager
async def stubbed(port=0, tls=None):
    stub = Stub()
    server = await asyncio.start_server(stub.serve, "127.0.0.1", port, ssl=tls)
    stub.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield stub
    finally:
        server.close()
        for writer in stub.writers:
            writer.transport.abort()


def store_at(url, **options):
    where = FeastSettings(url, ("card_id",), ("cards:name",), **options)
    return opened(FeastStore(FeatureSettings(where, ("card",), None, {"name": ValueType("BYTES")})))


@on_loop
async def test_lookups_go_together_and_each_key_once():
    async with stubbed() as stub, store_at(stub.url) as store:
        lookups = [Asked(store, A, B, A), Asked(store, B)]
        Asked(store, ("dropped",)).give_up()
        assert await asyncio.gather(*lookups) == [[["A"], ["B"], ["A"]], [["B"]]]
        assert stub.asked[1:] == [["a", "b"]]


@on_loop
async def test_batches_are_limited_in_number_and_size():
    async with stubbed() as stub, store_at(stub.url) as store:
        stub.gate.clear()
        lookups = [Asked(store, (str(card),)) for card in range(MAX_BATCHES * MAX_BATCH_KEYS + 1)]
        await until(lambda: len(stub.asked) > MAX_BATCHES)
        lookups.append(Asked(store, A))
        await asyncio.sleep(0.05)
        assert [len(cards) for cards in stub.asked[1:]] == [MAX_BATCH_KEYS] * MAX_BATCHES
        stub.gate.set()
        await asyncio.gather(*lookups)
        assert stub.asked[-1] == [str(MAX_BATCHES * MAX_BATCH_KEYS), "a"]
        cards = [str(card) for card in range(MAX_BATCH_KEYS + 1)]
        assert await Asked(store, *zip(cards)) == [[card] for card in cards] and len(stub.asked[-1]) == 1


@on_loop
async def test_each_row_has_its_own_fate(monkeypatch):
    async with stubbed() as stub, store_at(stub.url) as store:
        old, null, large, good = await Asked(store, *zip(SPECIAL), A)
        assert "ttl" in old.because and null is None and "1MiB" in large.because and good == ["A"]
        monkeypatch.setattr(feast, "MAX_BODY", MAX_ROW)
        (large,), good = await asyncio.gather(Asked(store, ("large",)), Asked(store, A))
        assert "fewer rows" in large.because and good == [["A"]]


@on_loop
async def test_a_key_that_is_rejected_fails_only_its_own_lookup():
    async with stubbed() as stub, store_at(stub.url) as store:
        keys = [[A], [("secret",)], [B], [A, ("secret",)], [B]]
        first, (alone,), third, mixed, last = await asyncio.gather(*(Asked(store, *each) for each in keys))
        assert [first, third, last] == [[["A"]], [["B"]], [["B"]]] and store.problem is None
        assert isinstance(alone, Unreadable) and "status 500" in mixed
        assert "secret" not in alone.because + mixed


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (http(500, b"secret"), "status 500"),
        (http(503), "status 503"),
        (http(401), "denies access"),
        (b"secret\r\n", "not HTTP"),
        (http(200, b"<html>secret"), "something other"),
        (Stub().answer(["a", "b", "c"]), "something other"),
        (Stub().answer(["a", "b"]).replace(b'"name"', b'"nome"'), "something other"),
    ],
    ids=["500", "503", "401", "not-http", "not-json", "other-rows", "other-features"],
)
@on_loop
async def test_a_failing_server_is_down_until_it_answers_again(reply, problem):
    async with stubbed() as stub, store_at(stub.url) as store:
        stub.reply = reply
        lost = await asyncio.gather(Asked(store, A), Asked(store, B))
        assert lost == [store.problem] * 2 == [Asked(store, A).result()] * 2
        assert problem in store.problem and "secret" not in store.problem
        stub.reply = None
        await until(lambda: store.problem is None)
        assert await Asked(store, A) == [["A"]]


@pytest.mark.parametrize("thaws", [True, False], ids=["a late reply", "connections that lead nowhere"])
@on_loop
async def test_a_frozen_server_is_not_waited_for_again(thaws, monkeypatch):
    monkeypatch.setattr(feast, "BATCH_TIMEOUT_NS", 600 * 10**9)
    async with stubbed() as stub, store_at(stub.url) as store:
        stub.gate.clear()
        hasty, *patient = [Asked(store, A) for _ in range(MAX_BATCHES * MAX_BATCH_KEYS + 1)]
        await until(lambda: len(stub.asked) > MAX_BATCHES)
        await asyncio.sleep(2 * SILENT_NS / 1e9)
        hasty.give_up()
        assert {each.result() for each in [*patient, Asked(store, A)]} == {"does not answer"}
        if not thaws:
            stub.frozen, stub.gate = stub.gate, asyncio.Event()
        stub.gate.set()
        await until(lambda: store.problem is None)
        assert await Asked(store, B) == [["B"]] and not hasty.done()


@on_loop
async def test_a_batch_is_not_waited_for_forever(monkeypatch):
    monkeypatch.setattr(feast, "BATCH_TIMEOUT_NS", 10**7)
    async with stubbed() as stub, store_at(stub.url) as store:
        stub.gate.clear()
        assert await Asked(store, A) == "does not answer"


@on_loop
async def test_a_server_may_start_late_and_stop():
    (port,) = free_ports(1)
    async with store_at(f"127.0.0.1:{port}") as store:
        assert "cannot be reached" in Asked(store, A).result()
        async with stubbed(port):
            await until(lambda: store.problem is None)
            assert await Asked(store, A) == [["A"]]
        assert "cannot be reached" in await Asked(store, A)
    await until(lambda: len(asyncio.all_tasks()) == 1)


@on_loop
async def test_tls_a_token_and_a_path(tmp_path):
    certify(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    async with stubbed(tls=tls) as stub:
        async with store_at(stub.url, token="secret") as store:
            assert "check ca" in store.problem and not stub.heads
        async with store_at(f"{stub.url}/feast/", token="secret", ca=tmp_path / "ca.pem") as store:
            assert await Asked(store, A) == [["A"]] and "secret" not in store.title
        assert stub.heads[-1].startswith(b"POST /feast/get-online-features ")
        assert b"\r\nAuthorization: Bearer secret\r\n" in stub.heads[-1]


@pytest.mark.parametrize(
    ("status", "options", "message"),
    [
        (403, {"token": "secret"}, "token_env"),
        (404, {}, "no feature server"),
        (200, {"token": "secret\n"}, "line break"),
        (200, {"ca": "ca.pem"}, "https://"),
    ],
)
@on_loop
async def test_what_waiting_will_not_mend_is_a_setup_error(status, options, message):
    async with stubbed() as stub:
        stub.reply = http(status, b"secret")
        with pytest.raises(SetupError, match=message) as raised:
            async with store_at(stub.url, **options):
                pass
        assert "secret" not in str(raised.value)
