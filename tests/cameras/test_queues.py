"""What waits for an outlet, for the decoder and for a new connection, and what a verdict can hold."""

import asyncio
import json
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from duetime.cameras import frames, outlet, packets
from duetime.cameras.backoff import Backoff
from duetime.cameras.outbox import MAX_WAITING, Outbox
from duetime.cameras.sources import options_for
from duetime.cameras.verdicts import Verdict, Writer
from duetime.config.camera_settings import VideoSource
from duetime.errors import Failed
from duetime.tensors import Signature, TensorSpec, object_tensor


def result(seq, until_ns):
    return Verdict(seq, until_ns, 0, outputs=msgspec.Raw(b'{"ok":true}'))


def packet(*, key=False, size=1):
    return SimpleNamespace(is_keyframe=key, size=size)


def test_old_verdicts_are_dropped_but_the_last_which_becomes_a_fail_safe():
    outbox = Outbox()
    for seq in (1, 2, 3):
        outbox.put(0, result(seq, 10 * seq))
    assert outbox.take(11).at(11) == result(2, 20)
    assert (outbox.take(31).at(31).reason, outbox.results, len(outbox)) == ("late", {"dropped": 1}, 0)


def test_an_outbox_is_bounded():
    outbox = Outbox()
    for seq in range(MAX_WAITING + 5):
        outbox.put(0, result(seq, 10))
    assert (len(outbox), outbox.results["dropped"], outbox.take(0).seq) == (MAX_WAITING, 5, 5)


def test_the_form_of_a_verdict():
    writer = Writer("edge", "line", "ab", 200_000_000, {"ok": False})
    assert writer.write(result(7, 10**9), 131_440_000, 1_772_443_801_381_940_000) == (
        b'{"format":1,"node":"edge","camera":"line","seq":7,"id":"line-ab-7",'
        b'"captured_at":"2026-03-02T09:30:01.250Z","age_ms":131.4,"deadline_ms":200.0,"skipped":0,'
        b'"quality":"full","reason":null,"detail":null,"outputs":{"ok":true}}'
    )


def test_outputs_are_written_as_in_a_record_and_are_bounded():
    specs = [TensorSpec("risk", "FP32", (-1, 1)), TensorSpec("names", "BYTES", (-1, -1))]
    outputs = {"risk": np.full((1, 1), np.nan), "names": object_tensor([b"a", "é"], (1, 2))}
    signature = Signature([], specs)
    assert json.loads(bytes(frames.record_of(signature, outputs))) == {"risk": "NaN", "names": ["a", "é"]}
    for names in (["a"] * frames.MAX_ELEMENTS, ["a" * frames.MAX_OUTPUTS]):
        with pytest.raises(Failed, match="too much for a verdict"):
            frames.record_of(signature, outputs | {"names": object_tensor(names, (1, len(names)))})


def test_a_slow_decoder_catches_up_at_a_key_frame():
    waiting = packets.Packets()
    assert [waiting.put(packet(key=number % 4 == 0), number) for number in range(6)] == [0, 0, 0, 0, 4, 0]
    assert waiting.take()[1] == 4


@pytest.mark.parametrize(("count", "size"), [(packets.MAX_PACKETS, 1), (4, packets.MAX_BYTES // 4)])
def test_once_too_many_packets_wait_none_is_kept_until_a_key_frame(count, size):
    waiting = packets.Packets()
    assert sum(waiting.put(packet(size=size), 0) for _ in range(count)) == 0
    assert [waiting.put(packet(key=key), 1) for key in (False, False, True, False)] == [count + 1, 1, 0, 0]


def test_the_pause_grows_to_its_bound_and_is_short_again_after_a_good_spell():
    backoff = Backoff()
    assert [backoff.pause_s(at * 10**9) for at in (0, 1, 2, 3, 4, 5, 6, 60)] == [
        0.1,
        0.2,
        0.4,
        0.8,
        1.6,
        3,
        3,
        0.1,
    ]


def test_a_devices_options():
    source = VideoSource("device", "", "", size=(1280, 720), rate=30.0, format="mjpeg")
    assert options_for(source) == {"video_size": "1280x720", "framerate": "30.0", "input_format": "mjpeg"}


def test_an_outlet_that_fails_every_other_verdict_does_not_fill_the_log(monkeypatch, caplog):
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr(outlet, "time", SimpleNamespace(monotonic=lambda: clock.now_s))

    class Flapping(outlet.Outlet):
        async def _keep_sending(self):
            for number in range(600):
                clock.now_s = number / 25
                self._note(None if number % 2 else "it answered with status 502")

    async def flap():
        await Flapping("line", "the webhook", None)._sending

    asyncio.run(flap())
    assert caplog.text.count("no verdict reaches") == 3
