import asyncio
import contextlib

import pytest

from duetime.errors import SetupError
from duetime.pipelines.features.redis.cluster import MAX_REDIRECTS, SLOTS, slot_of
from duetime.pipelines.features.redis.store import RedisStore
from duetime.pipelines.features.store import Unreadable
from tests.pipelines.asking import Asked, on_loop, opened, until
from tests.support.node import wait_for
from tests.support.redis import feature_settings, free_port, redis_server

KEYS = [b"key%d" % number for number in range(60)]


class Member:
    def __init__(self, stack, *arguments):
        self.bus = free_port()
        options = ["--cluster-enabled", "yes", "--cluster-port", self.bus, "--repl-diskless-sync-delay", 0]
        self.server = stack.enter_context(redis_server(*options, *arguments))
        self.client = self.server.client()
        self.id = self.cluster("MYID")

    def cluster(self, *words):
        return self.client.execute_command("CLUSTER", *words)

    def meet(self, other):
        self.cluster("MEET", "127.0.0.1", other.server.port, other.bus)
        wait_for(lambda: other.id in self.cluster("NODES") and self.id in other.cluster("NODES"))

    def wait_until_ok(self):
        wait_for(lambda: b"cluster_state:ok" in self.cluster("INFO"))


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def halves(stack):
    """Two nodes with half of the slots each. Every key holds its own name."""
    members = Member(stack), Member(stack, "--cluster-preferred-endpoint-type", "unknown-endpoint")
    for number, member in enumerate(members):
        member.cluster("SET-CONFIG-EPOCH", number + 1)
        member.cluster("ADDSLOTSRANGE", number * SLOTS // 2, (number + 1) * SLOTS // 2 - 1)
    members[0].meet(members[1])
    for member in members:
        member.wait_until_ok()
    for key in KEYS:
        members[is_high(key)].client.set(key, key)
    return members


def is_high(key):
    return slot_of(key) >= SLOTS // 2


LOW, HIGH = min(KEYS, key=slot_of), max(KEYS, key=slot_of)


def reading(*members, cluster=True):
    urls = [member.server.url for member in members]
    return opened(RedisStore(feature_settings(*urls, cluster=cluster, format="vector")))


def errors(member, code):
    return member.client.info("errorstats").get(f"errorstat_{code}", {"count": 0})["count"]


def test_slots_are_those_that_redis_gives(stack):
    member = Member(stack)
    for key in [b"", b"plain", b"a{tag}b", b"{}{tag}", b"{{tag}}", b"}{a}{b}", b"{open", b"\xff{\0}"]:
        assert slot_of(key) == member.cluster("KEYSLOT", key)


@on_loop
async def test_keys_go_straight_to_their_nodes(halves):
    for seed in halves:
        async with reading(seed) as store:
            before = [errors(member, "MOVED") for member in halves]
            assert await Asked(store, *KEYS, b"absent") == [*KEYS, None]
            assert [errors(member, "MOVED") for member in halves] == before
        await until(lambda: len(asyncio.all_tasks()) == 1)
    with pytest.raises(SetupError, match="set cluster = true"):
        async with reading(halves[0], cluster=False):
            pass


@on_loop
async def test_a_slot_is_read_at_every_step_of_its_move(halves):
    source, target = halves
    slot, keys = slot_of(LOW), [LOW, b"{%b}twin" % LOW, HIGH]
    source.client.set(keys[1], keys[1])
    async with reading(source) as store:
        source.cluster("SETSLOT", slot, "MIGRATING", target.id)
        (astray,) = await Asked(store, b"{%b}absent" % LOW)  # each of the two sends it to the other
        assert "do not lead to the key" in astray.because
        assert errors(source, "ASK") == (MAX_REDIRECTS + 1) // 2

        target.cluster("SETSLOT", slot, "IMPORTING", source.id)
        for key in keys[:2]:
            source.client.migrate("127.0.0.1", target.server.port, key, 0, 30_000)
            assert await Asked(store, *keys, b"{%b}absent" % LOW) == [*keys, None]
        for member in (target, source):
            member.cluster("SETSLOT", slot, "NODE", target.id)
        assert await Asked(store, *keys) == keys
        before = errors(source, "MOVED")
        assert await Asked(store, *keys) == keys
        assert errors(source, "MOVED") == before


@pytest.mark.parametrize("fate", ["kill", "freeze"])
@on_loop
async def test_a_lost_node_costs_only_its_own_keys_until_its_replica_takes_over(stack, halves, fate):
    doomed, other = halves
    heir = Member(stack)
    heir.meet(doomed)
    heir.meet(other)
    heir.cluster("REPLICATE", doomed.id)
    wait_for(lambda: heir.client.info("replication").get("master_link_status") == "up")
    async with reading(doomed) as store:
        getattr(doomed.server, fate)()
        lookup = Asked(store, LOW)
        await asyncio.sleep(0.1)
        lookup.give_up()
        high, low = await Asked(store, HIGH, LOW)
        assert high == HIGH and isinstance(low, Unreadable)
        assert f"has a node at 127.0.0.1:{doomed.server.port}" in Asked(store, LOW).result()
        assert store.problem is None

        heir.cluster("FAILOVER", "TAKEOVER")
        for _ in range(600):
            if (rows := await Asked(store, *KEYS)) == KEYS:
                break
            await asyncio.sleep(0.05)
        assert rows == KEYS
        heir.server.kill()
        other.server.kill()
        await until(lambda: store.problem)


@on_loop
async def test_a_cluster_that_is_formed_late_and_has_a_gap(stack):
    member = Member(stack, "--cluster-require-full-coverage", "no")
    async with reading(member) as store:
        assert "knows of no node that serves slots" in Asked(store, LOW).result()
        member.cluster("ADDSLOTSRANGE", 0, SLOTS // 2)
        member.wait_until_ok()
        await until(lambda: not store.problem)
        await until(lambda: not isinstance((lookup := Asked(store, LOW)).done() and lookup.result(), str))
        low, high = await Asked(store, LOW, HIGH)
        assert low is None and "no node of the cluster serves" in high.because
