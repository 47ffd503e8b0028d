"""Plays the script against real nodes, and clears up however it ends."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Callable

import uvloop

from duetime.demo.link import HOST, Link
from duetime.demo.nodes import Node
from duetime.demo.output import Output
from duetime.demo.script import BURST, CALM, CENTRE_RUN_MS, EDGE_RUN_MS, OUTAGE, RECOVERY, RTT_MS
from duetime.demo.tally import Tally
from duetime.demo.traffic import Traffic
from duetime.demo.views import View, choose_view
from duetime.errors import SetupError, one_line

REFRESH_S = 0.1
LAST_WORDS_S = 1  # how long a demo that was told to stop waits for its terminal

_NO_PORT = 0  # always refused, whereas a dead node's port may pass to another program


def run(duration_ns: int, *, as_json: bool) -> int:
    """Returns the exit status."""
    gc.freeze()  # a full collection would stall the sender and the link
    return uvloop.run(_run(duration_ns, as_json))


async def _run(duration_ns: int, as_json: bool) -> int:
    loop = asyncio.get_running_loop()
    causes: list[signal.Signals | Exception] = []
    tally = Tally(duration_ns)

    def stop(cause: signal.Signals | Exception) -> None:
        causes.append(cause)
        playing.cancel()

    def output_broke(error: OSError) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(stop, error)

    playing = asyncio.create_task(_play(tally, stop))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            loop.add_signal_handler(number, stop, number)
    output = Output(output_broke)
    view = choose_view(tally, output, as_json=as_json)
    await _show(view, playing)
    view.end(is_complete=not playing.cancelled() and playing.exception() is None)
    output.finish()
    while output.is_writing and not causes:
        await asyncio.sleep(0.01)
    output.wait(LAST_WORDS_S)
    if not playing.cancelled():
        playing.result()
    return _status(causes[0] if causes else output.error)


async def _show(view: View, playing: asyncio.Task[None]) -> None:
    while not playing.done():
        view.refresh()
        await asyncio.wait([playing], timeout=REFRESH_S)


def _status(cause: signal.Signals | Exception | None) -> int:
    if isinstance(cause, BrokenPipeError):
        return 128 + signal.SIGPIPE
    if isinstance(cause, OSError):
        raise SetupError(f"cannot write to standard output: {one_line(cause)}")
    if isinstance(cause, Exception):
        raise cause
    return 0 if cause is None else 128 + cause


async def _play(tally: Tally, died: Callable[[SetupError], None]) -> None:
    nodes: list[Node] = []

    def start(name: str, run_ms: int, *flags: str) -> Node:
        nodes.append(Node(name, run_ms, list(flags), died))
        return nodes[-1]

    def stop_nodes() -> None:
        for node in nodes:
            node.ask_to_stop()
        for node in nodes:
            node.release()

    async def restart_centre() -> None:
        await asyncio.sleep(OUTAGE.share * tally.duration_ns / 1e9)
        tally.is_restarting = True
        link.target_port = await start("centre", CENTRE_RUN_MS).port()
        tally.is_restarting = False

    with contextlib.ExitStack() as stack:
        stack.callback(stop_nodes)
        centre = start("centre", CENTRE_RUN_MS)
        link = stack.enter_context(contextlib.closing(Link(await centre.port(), RTT_MS * 10**6)))
        edge = start("edge", EDGE_RUN_MS, "--upstream", f"http://{HOST}:{await link.start()}")
        traffic = stack.enter_context(contextlib.closing(Traffic(await edge.port(), tally)))

        await traffic.offer(CALM)
        await traffic.offer(BURST)

        centre.kill()
        link.target_port = _NO_PORT
        restarting = asyncio.create_task(restart_centre())
        stack.callback(restarting.cancel)
        await traffic.offer(OUTAGE, until=restarting.done)
        restarting.result()

        await traffic.offer(RECOVERY)
        await traffic.finish()
