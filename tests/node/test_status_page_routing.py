"""What the status page shows of routing, in a real browser."""

import json
import re
import socket

import pytest
from playwright.sync_api import expect

from tests.node import test_status_page
from tests.node.test_status_page import HTML_NAME, ROW, card, version_row
from tests.support.models import doubler
from tests.support.node import serving, wait_for

browser, visit = test_status_page.browser, test_status_page.visit

DASH = "\N{EN DASH}"


def upstream(page, name):
    return page.locator("#upstreams tbody").filter(has=page.get_by_role("rowheader", name=name, exact=True))


def cell(row, name):
    return row.locator(f"[data-is={name}]")


def replay(visit, node, snapshot, *changes):
    """Opens the page on a snapshot. Each change is made to it in turn, a second apart."""
    steps = iter([None, *changes])

    def answer(route):
        if change := next(steps, None):
            snapshot["clock_s"] += 1
            change()
        route.fulfill(body=json.dumps(snapshot))

    page = visit(node)
    page.goto("about:blank")
    page.route("**/status", answer)
    page.goto(f"http://{node.address}/")
    return page


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with (
        serving(doubler(tmp_path_factory.mktemp("centre") / "rank.onnx"), "--deadline", "30s") as centre,
        serving("--upstream", f"http://{centre.address}") as node,
    ):
        wait_for(lambda: node.infer("rank", ROW).status == 200)
        yield node


def test_a_gateway_shows_its_upstream_and_no_queue_or_batches(gateway, visit):
    page = visit(gateway)
    rank, row = card(page, "rank"), page.locator("#upstreams tbody")
    expect(cell(version_row(rank, "1"), "role")).to_have_text("gateway")
    for name in ("traffic", "queued"):
        expect(cell(version_row(rank, "1"), name)).to_have_text(DASH)
    expect(rank.get_by_text("Batch sizes")).to_be_hidden()
    expect(row).to_contain_text(re.compile(r"In reach\s*central\s*[\d.]+ .?s.*Models: rank", re.DOTALL))
    expect(cell(row, "price")).to_be_hidden()

    assert gateway.infer("rank", ROW).status == 200
    for mark in (".mark.central", ".deadline"):
        expect(rank.locator(mark)).to_have_attribute("d", re.compile(r"^M[-\d. MLHVz]+$"))
    expect(rank.locator(".reasons")).to_contain_text(re.compile(r"Central\s*This node has no copy"))
    expect(cell(row, "unanswered")).to_have_text("0%")
    assert not re.search("NaN|undefined|Infinity", page.locator("body").inner_text())


def test_shares_of_places_and_of_an_upstream_are_of_recent_traffic(gateway, visit):
    snapshot = gateway.get("/status").json
    (version,), (centre,) = snapshot["versions"], snapshot["upstreams"]
    snapshot["versions"].append(version | {"name": "quiet", "outcomes": dict(version["outcomes"])})

    def count(answered, degraded):
        version["outcomes"] |= {"on_time": answered, "degraded": degraded}
        centre["results"] |= {"answered": answered, "refused": degraded}
        version["routes"] = [
            {"place": "central", "reason": "busy", "count": answered},
            {"place": "default", "reason": "busy", "count": degraded},
        ]

    count(900, 900)
    page = replay(visit, gateway, snapshot, lambda: count(0, 0), lambda: count(30, 10))
    rank = card(page, "rank")
    for holder in (page.locator("#node"), rank.locator("summary"), version_row(rank, "1")):
        expect(cell(holder, "degraded")).to_have_text("25.0%")
        expect(cell(holder, "share")).to_have_text("75.0%")
    expect(cell(page.locator("#upstreams"), "rate")).to_have_text("20")
    expect(cell(page.locator("#upstreams"), "unanswered")).to_have_text("25.0%")
    expect(cell(rank, "recent")).to_have_text(["75.0%", "25.0%"])
    expect(cell(rank, "why")).to_have_text(["This node was busy", "Every place was too busy or too slow"])
    expect(page.locator("#all-places .mark")).to_have_count(2)


def test_other_peoples_text_stays_text_and_fits_a_phone(gateway, visit):
    snapshot = gateway.get("/status").json
    (version,), (centre,) = snapshot["versions"], snapshot["upstreams"]
    long = "long_" * 30
    snapshot["versions"] = [version | {"name": HTML_NAME, "version": each} for each in ("", "v2-beta", long)]
    snapshot["upstreams"] = [
        centre | {"name": HTML_NAME, "problem": f"said {HTML_NAME}", "url": HTML_NAME, "price": 0.25},
        centre | {"name": long, "ejected": [HTML_NAME], "models": [HTML_NAME, *[long] * 20]},
    ]
    page = replay(visit, gateway, snapshot)
    page.set_viewport_size({"width": 360, "height": 700})
    lost, ejected = upstream(page, HTML_NAME), upstream(page, long)
    expect(cell(lost, "problem")).to_have_text(f"It said {HTML_NAME}")
    expect(cell(lost, "roundTrip")).to_have_text(DASH)
    expect(cell(lost, "price")).to_have_text("0.25")
    expect(cell(ejected, "ejected")).to_contain_text(HTML_NAME)
    expect(cell(ejected, "models")).to_contain_text("and 9 more")
    expect(cell(card(page, HTML_NAME), "version")).to_have_text([long, "v2-beta", "unnamed"])
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("#upstreams .scrolls").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_fallback_answers_before_the_centre_starts_and_after_it_dies(tmp_path, visit):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    doubler(tmp_path / "small.onnx")
    (tmp_path / "edge.toml").write_text(
        f'[[upstreams]]\nname = "gpu"\nurl = "http://127.0.0.1:{port}"\n'
        '[models.small]\npath = "small.onnx"\n[models.rank]\nfallback = "small"\ndeadline = "30s"\n'
    )
    with serving("--config", tmp_path / "edge.toml") as edge:

        def answered_by(place):
            return edge.infer("rank", ROW).headers["Duetime-Place"] == place

        assert answered_by("fallback")
        page = visit(edge)
        rank, state = card(page, "rank"), cell(upstream(page, "gpu"), "state")
        expect(state).to_have_text("Out of reach")
        expect(version_row(rank, "unnamed")).to_contain_text("its fallback answers")
        expect(cell(rank, "outcomes")).to_contain_text(re.compile(r"on time 0\s+degraded 1"))

        with serving(doubler(tmp_path / "rank.onnx"), port=port) as centre:
            expect(state).to_have_text("In reach")
            wait_for(lambda: answered_by("central"))
            expect(cell(rank, "version")).to_have_text(["1"])
            expect(cell(rank, "place")).to_have_text(["Central", "Fallback"])
            centre.process.kill()
        expect(state).to_have_text("Out of reach")
        expect(cell(upstream(page, "gpu"), "problem")).to_contain_text("cannot be reached")
        assert answered_by("fallback")
        expect(rank.locator(".mark.degraded")).to_have_count(1)
        expect(rank.locator(".mark.fallback")).to_have_count(1)
        page.close()
