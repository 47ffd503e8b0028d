"""The server's own limits and life, with a stock client and no model."""

import asyncio
import socket

import grpc
import pytest
import trustme
import uvloop

from duetime.config.settings import ServerSettings
from duetime.errors import Invalid, SetupError
from duetime.transport import grpc_server
from duetime.transport.grpc_server import GrpcServer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run(scenario, handle=None, welcome=True):
    """`scenario` is given the server, a way to call it, and the queue of calls that `handle` left open."""

    async def main():
        held, port = asyncio.Queue(), free_port()
        server = GrpcServer(
            ServerSettings(), lambda rpc: welcome, handle or (lambda rpc, _: held.put_nowait(rpc))
        )
        server.start("127.0.0.1", port)
        try:
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                await scenario(server, channel.unary_unary("/any/Method"), held)
        finally:
            await server.close()

    uvloop.run(main())


def start(port, **settings):
    async def main():
        GrpcServer(ServerSettings(**settings), print, print).start("127.0.0.1", port)

    uvloop.run(main())


def test_calls_above_the_limit_are_refused_until_there_is_room(monkeypatch):
    monkeypatch.setattr(grpc_server, "MAX_CALLS", 2)

    async def scenario(server, call, held):
        calls = [call(b""), call(b"")]
        first, second = await held.get(), await held.get()
        assert await call(b"").code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        first.finish(b"a")
        second.finish(b"a")
        assert await asyncio.gather(*calls) == [b"a", b"a"]
        await server.drain()
        another = call(b"")
        (await held.get()).finish(b"b")
        assert await another == b"b"

    run(scenario)


def test_a_drain_waits_for_the_calls_in_hand_and_no_others():
    async def scenario(server, call, held):
        early = call(b"")
        in_hand = await held.get()
        draining = asyncio.create_task(server.drain())
        await asyncio.sleep(0.05)
        late = call(b"")
        await held.get()
        assert not draining.done()
        in_hand.finish(b"a")
        await draining
        await server.close()
        assert await early == b"a"
        assert await late.code() == grpc.StatusCode.UNAVAILABLE

    run(scenario)


def test_the_message_of_an_unwelcome_call_is_not_read():
    async def scenario(_server, call, _held):
        assert await call(b"text") == b"None"

    run(scenario, lambda rpc, message: rpc.finish(repr(message).encode()), welcome=False)


def test_a_fault_of_the_server_is_internal_and_logged(caplog):
    async def scenario(_server, call, _held):
        assert await call(b"").code() == grpc.StatusCode.INTERNAL

    run(scenario, lambda rpc, message: 1 / 0)
    assert "ZeroDivisionError" in caplog.text


def test_a_long_message_is_cut_to_what_clients_accept():
    async def scenario(_server, call, _held):
        failed = call(b"")
        assert (await failed.code(), await failed.details()) == (grpc.StatusCode.INVALID_ARGUMENT, "€" * 666)

    run(scenario, lambda rpc, message: rpc.fail(Invalid("€" * 20_000)))


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SetupError, match="--grpc-port"):
        start(taken.getsockname()[1])


def test_an_unusable_certificate_is_named(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    with pytest.raises(SetupError, match=r"cannot read .*key\.pem"):
        start(free_port(), tls_cert=certificate, tls_key=key)
    trustme.CA().issue_cert("localhost").cert_chain_pems[0].write_to_path(certificate)
    key.write_text("not a key")
    with pytest.raises(SetupError, match="TLS key"):
        start(free_port(), tls_cert=certificate, tls_key=key)


def test_a_grpcio_whose_binding_has_changed_is_named(monkeypatch):
    monkeypatch.setattr(grpc_server, "core", object())
    with pytest.raises(SetupError, match=r"grpcio \S+ does not work"):
        start(free_port())
