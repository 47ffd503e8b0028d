"""One server that freezes, dies, hangs up or talks nonsense."""

import asyncio
import contextlib
import time

import pytest
from hiredis import Reader

from duetime.pipelines.features.redis.link import MAX_FRUITLESS
from duetime.pipelines.features.redis.store import RedisStore
from duetime.pipelines.features.store import SILENT_NS
from tests.pipelines.asking import Asked, on_loop, opened, until
from tests.support.redis import feature_settings, free_port, redis_server


@pytest.fixture
def server():
    with redis_server() as server:
        server.client().mset({"1": "one", "2": "two", "3": "three"})
        yield server


def reading(url):
    return opened(RedisStore(feature_settings(url, format="vector")))


@contextlib.asynccontextmanager
async def pretending(answer):
    """A server that passes the handshake, and sends `answer(key)` for other keys. None hangs up."""
    connections = []

    class Pretender(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.reader = transport, Reader()
            connections.append(transport)

        def data_received(self, data):
            self.reader.feed(data)
            while command := self.reader.gets():
                is_ours = command == [b"PING"] or b"probe" in command[1]
                if (reply := b"$-1\r\n" if is_ours else answer(command[1])) is None:
                    self.transport.close()
                    return
                self.transport.write(reply)

    listener = await asyncio.get_running_loop().create_server(Pretender, "127.0.0.1", 0)
    try:
        yield f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}", connections
    finally:
        listener.close()
        for connection in connections:
            connection.abort()


@on_loop
async def test_a_hiccup_loses_new_lookups_at_once_and_ends_with_the_first_reply(server):
    async with reading(server.url) as store:
        server.freeze()
        hasty, patient = Asked(store, b"1"), Asked(store, b"2")
        await asyncio.sleep(0.001)
        hasty.give_up()
        await until(lambda: store.problem)
        assert "stopped answering" in Asked(store, b"1").result()
        server.thaw()
        assert await patient == [b"two"]
        assert await Asked(store, b"3") == [b"three"]
        assert not hasty.done()


@on_loop
async def test_a_stall_of_our_own_is_not_blamed_on_the_server(server):
    async with reading(server.url) as store:
        lookup = Asked(store, b"1")
        await asyncio.sleep(0)
        server.client().ping()
        time.sleep(2 * SILENT_NS / 1e9)
        lookup.give_up()
        assert store.problem is None


@on_loop
async def test_a_long_freeze_is_noticed_and_got_over_with_no_traffic(server):
    async with reading(server.url) as store:
        server.freeze()
        await until(lambda: store.problem)
        server.thaw()
        await until(lambda: not store.problem)
        assert await Asked(store, b"2") == [b"two"]


@on_loop
async def test_a_patient_lookup_does_not_wait_for_a_frozen_server_for_ever(server):
    async with reading(server.url) as store:
        server.freeze()
        assert "gave no answer" in await Asked(store, b"1")


@on_loop
async def test_a_server_that_is_absent_at_first_and_dies_later(server):
    server.kill()
    async with reading(server.url) as store:
        for _ in range(2):
            assert "cannot be reached" in Asked(store, b"1").result()
            server.start()
            await until(lambda: not store.problem)
            assert await Asked(store, b"1") == [None]
            server.kill()
            assert "cannot be reached" in await Asked(store, b"1")


@on_loop
async def test_a_connection_that_the_server_closes_costs_no_lookup(server):
    client = server.client()
    async with reading(server.url) as store:
        for _ in range(2 * MAX_FRUITLESS):
            assert client.client_kill_filter(_type="normal") >= 1
            assert await asyncio.gather(Asked(store, b"1", b"2"), Asked(store, b"3")) == [
                [b"one", b"two"],
                [b"three"],
            ]


@on_loop
async def test_a_replica_that_refuses_to_read_is_down_until_it_reads(server):
    client = server.client()
    async with reading(server.url) as store:
        client.config_set("replica-serve-stale-data", "no")
        client.replicaof("127.0.0.1", free_port())
        assert "lost its primary" in await Asked(store, b"1")
        assert "lost its primary" in store.problem
        client.replicaof("NO", "ONE")
        await until(lambda: not store.problem)
        assert await Asked(store, b"1") == [b"one"]


@on_loop
async def test_a_password_that_changes_later_is_an_outage(server):
    client = server.client()
    async with reading(server.url) as store:
        client.config_set("requirepass", "new")
        client.execute_command("AUTH", "new")
        client.client_kill_filter(_type="normal")
        assert "asks for a password" in await Asked(store, b"1")
        client.config_set("requirepass", "")
        await until(lambda: not store.problem)


@on_loop
async def test_a_full_server_says_so(server):
    client = server.client()
    client.config_set("maxclients", 1)
    async with reading(server.url) as store:
        await until(lambda: "maxclients" in store.problem)


@on_loop
async def test_a_lookup_is_sent_twice_at_most_and_reconnecting_does_not_spin():
    seen = []
    async with pretending(seen.append) as (url, connections), reading(url) as store:
        assert "hung up" in await Asked(store, b"k")
        assert seen == [b"k", b"k"]
        while not store.problem:
            await Asked(store, b"k")
        assert len(connections) == MAX_FRUITLESS + 1


@on_loop
async def test_a_connection_that_leads_nowhere_is_replaced_and_half_a_reply_is_dropped():
    replies = [b"$1\r\na\r\n", b"$5\r\nha", b"$1\r\nb\r\n"]
    async with pretending(lambda _: replies.pop(0)) as (url, _), reading(url) as store:
        assert await Asked(store, b"a", b"b") == [b"a", b"b"]


@pytest.mark.parametrize("reply", [b"HTTP/1.1 400 Bad Request\r\n", b":1\r\n", b"*1\r\n$1\r\nx\r\n"])
@on_loop
async def test_nonsense_is_a_problem(reply):
    async with pretending(lambda _: reply) as (url, _), reading(url) as store:
        assert "does not answer as Redis does" in await Asked(store, b"k")


@on_loop
async def test_an_error_that_repeats_the_key_is_not_passed_on():
    async with pretending(lambda key: b"-ERR no %b here\r\n" % key) as (url, _), reading(url) as store:
        (row,) = await Asked(store, b"4111")
        assert "error ERR" in row.because and "4111" not in row.because


@on_loop
async def test_closing_from_within_a_lookup_loses_the_rest_and_leaves_no_task(server):
    async with reading(server.url) as store:
        first, second = Asked(store, b"1"), Asked(store, b"2")
        first.found = lambda _: store.close()
        assert await second == Asked(store, b"3").result() == "is no longer used"
        await until(lambda: len(asyncio.all_tasks()) == 1)
