import asyncio

import uvloop

from duetime.serving.outbox import outbox_of_this_loop


def test_each_sender_is_called_once_at_the_latest_with_the_next_pass():
    async def scene():
        outbox, sent = outbox_of_this_loop(), []
        outbox.add(lambda: sent.append("early"))
        outbox_of_this_loop().send()
        outbox.add(lambda: sent.append("late"))
        assert sent == ["early"]
        await asyncio.sleep(0)
        assert sent == ["early", "late"]
        return outbox

    assert uvloop.run(scene()) is not uvloop.run(scene())
