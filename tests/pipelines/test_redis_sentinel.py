import contextlib

import pytest

from duetime.errors import SetupError
from duetime.pipelines.features.redis.store import RedisStore
from tests.pipelines.asking import Asked, on_loop, opened, until
from tests.support.certificates import certify
from tests.support.node import wait_for
from tests.support.redis import feature_settings, free_port, redis_server, tls_options


def sentinel(port, *arguments, config=""):
    watching = f"sentinel monitor main 127.0.0.1 {port} 1\nsentinel down-after-milliseconds main 2000\n"
    retrying = "sentinel failover-timeout main 3000\n"
    return redis_server("--sentinel", *arguments, config=watching + retrying + config)


def reading(*urls, sentinel="main", **settings):
    return opened(RedisStore(feature_settings(*urls, sentinel=sentinel, format="vector", **settings)))


async def until_it_reads(store, value):
    lookups = [Asked(store, b"who")]

    def has_read():
        if lookups[-1].done() and lookups[-1].result() != [value]:
            lookups.append(Asked(store, b"who"))
            return False
        return lookups[-1].done()

    await until(has_read, 60)


@pytest.fixture
def pair():
    """A primary, its replica and their sentinel. The key `who` tells the two servers apart."""
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(redis_server("--repl-diskless-sync-delay", 0))
        primary.client().set("who", "first")
        replica = stack.enter_context(
            redis_server("--replicaof", "127.0.0.1", primary.port, "--replica-read-only", "no")
        )
        client = replica.client()
        wait_for(lambda: client.info("replication")["master_link_status"] == "up")
        client.set("who", "second")
        watcher = stack.enter_context(sentinel(primary.port))
        asker = watcher.client()
        wait_for(
            lambda: [each for each in asker.sentinel_slaves("main") if each["master-link-status"] == "ok"]
        )
        yield primary, watcher


@pytest.mark.parametrize("fate", ["kill", "freeze", "replace"])
@on_loop
async def test_a_failover_is_followed(pair, fate):
    primary, watcher = pair
    async with reading(watcher.url) as store:
        assert await Asked(store, b"who") == [b"first"]
        if fate == "replace":
            watcher.client().execute_command("SENTINEL", "FAILOVER", "main")
        else:
            getattr(primary, fate)()
        await until_it_reads(store, b"second")
        assert store.problem is None


@on_loop
async def test_one_sentinel_is_enough_to_start_and_none_to_go_on():
    with redis_server() as primary, sentinel(primary.port) as frozen, sentinel(primary.port) as last:
        primary.client(db=2).set("who", "first")
        frozen.freeze()
        last.kill()
        async with reading(f"{frozen.url}/2", f"{last.url}/2") as store:
            assert Asked(store, b"who").result() == store.problem
            await until(lambda: "has no sentinel that will do" in store.problem)
            last.start()
            await until_it_reads(store, b"first")
            last.kill()
            primary.client().client_kill_filter(_type="normal")
            assert await Asked(store, b"who") == [b"first"]


@on_loop
async def test_a_sentinel_with_old_news_is_passed_over():
    with redis_server() as primary, redis_server("--replicaof", "127.0.0.1", primary.port) as demoted:
        primary.client().set("who", "first")
        with sentinel(demoted.port) as stale, sentinel(primary.port) as fresh:
            async with reading(stale.url, fresh.url) as store:
                assert "is now a replica" in store.problem
                await until_it_reads(store, b"first")


@on_loop
async def test_passwords_tls_and_mistakes(tmp_path):
    certify(tmp_path)
    inner, outer, trusting = free_port(), free_port(), ["--tls-auth-clients", "no"]
    with (
        redis_server("--requirepass", "data", *tls_options(tmp_path, inner), *trusting),
        sentinel(inner, *tls_options(tmp_path, outer), *trusting, config="requirepass watch\n") as watcher,
    ):
        url = f"rediss://127.0.0.1:{outer}"
        right = {"ca": tmp_path / "ca.pem", "password": "data", "sentinel_password": "watch"}
        async with reading(url, **right) as store:
            assert await Asked(store, b"who") == [None]
        for mistake, remedy in [
            ({"sentinel_password": ""}, "asks for a password.* sentinel_password_env"),
            ({"sentinel_password": "data"}, "refused .* sentinel_password_env"),
            ({"password": "watch"}, "has its primary at .* refused .* password_env"),
            ({"sentinel": "other"}, "knows no primary named 'other'"),
            ({"ca": None}, "fails the check"),
        ]:
            with pytest.raises(SetupError, match=remedy):
                async with reading(url, **right | mistake):
                    pass
        with pytest.raises(SetupError, match='set sentinel = "NAME"'):
            async with reading(watcher.url, sentinel=None, password="watch"):
                pass
