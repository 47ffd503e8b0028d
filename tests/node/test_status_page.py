"""The status page, in a real browser."""

import contextlib
import json
import os
import re
import shutil
import socket
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.models import doubler, python_model
from tests.support.node import need, serving, tensor, wait_for

ROW = tensor("x", [[1, 2, 3, 4]])
HTML_NAME = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SLOW = """
    import time

    class Model:
        inputs = {"x": ("FP32", [-1, 4])}
        outputs = {"y": ("FP32", [-1, 4])}

        def predict(self, inputs):
            time.sleep(0.05)
            return {"y": inputs["x"]}
"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def visit(browser):
    """Opens a node's page. No request may leave the node, and only `tolerated` errors may be logged."""
    with contextlib.closing(browser.new_context()) as context:
        faults = []

        def visit(node, tolerated=None):
            origin = f"http://{node.address}/"

            def on_console(message):
                if not (tolerated and re.search(tolerated, message.text)):
                    faults.append(message.text)

            page = context.new_page()
            page.on("console", on_console)
            page.on("pageerror", faults.append)
            page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
            page.goto(origin)
            return page

        yield visit
        assert not faults


def card(page, name):
    return page.locator(".model").filter(has=page.get_by_role("heading", name=name, exact=True))


def figure(model, name):
    return model.locator(f"summary [data-is={name}]")


def version_row(model, version):
    return model.locator("tbody").filter(has=model.page.get_by_role("rowheader", name=version, exact=True))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for version in "123":
        doubler(folder / "fraud" / version / "model.onnx")
    (folder / "fraud" / "duetime.toml").write_text('canary = { 2 = "10%" }\nshadow = 3\n')
    doubler(folder / HTML_NAME / "1" / "model.onnx")
    (folder / HTML_NAME / "2").mkdir()
    (folder / HTML_NAME / "2" / "model.onnx").write_text("junk")
    python_model(folder / "slow" / "1" / "model.py", SLOW)
    with serving(folder, "--deadline", "30s") as node:
        yield node


def test_the_page_is_one_document_under_a_strict_policy(mixed):
    reply = mixed.get("/")
    policy = reply.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert not re.search(rb"https?://", reply.body)


def test_versions_show_their_role_share_deadline_and_agreement(mixed, visit):
    page = visit(mixed)
    expect(page.get_by_role("status")).to_have_text("Ready")
    fraud = card(page, "fraud")
    expect(version_row(fraud, "1")).to_contain_text(re.compile(r"Serving\s*stable\s*90%.*30 s", re.DOTALL))
    expect(version_row(fraud, "2")).to_contain_text(re.compile(r"canary\s*10%"))
    expect(version_row(fraud, "3")).to_contain_text(re.compile(r"shadow.*No copy compared", re.DOTALL))
    wait_for(
        lambda: mixed.infer("fraud", ROW) and mixed.metric("duetime_shadow_requests_total", result="agreed")
    )
    expect(version_row(fraud, "3")).to_contain_text("Agreed on 100%")


def test_a_node_that_routes_nothing_says_nothing_of_routing(mixed, visit):
    assert mixed.infer("fraud", ROW).status == 200
    page = visit(mixed)
    expect(card(page, "fraud").get_by_role("img")).to_have_count(3)
    assert not re.search("degraded|upstream|place", page.locator("body").inner_text(), re.IGNORECASE)


def test_html_in_a_name_or_a_reason_stays_text(mixed, visit):
    page = visit(mixed)
    model = card(page, HTML_NAME)
    expect(figure(model, "state")).to_have_text("Serving, with a fault")
    expect(version_row(model, "2")).to_contain_text("Not served")
    expect(version_row(model, "2")).to_contain_text(f"{HTML_NAME}/2/model.onnx")
    expect(page.locator("img")).to_have_count(0)


def test_the_on_time_share_is_over_requests_offered(mixed, visit):
    page = visit(mixed)
    slow = card(page, "slow")
    expect(figure(slow, "rate")).to_have_text("0")
    expect(figure(slow, "share")).to_have_text("\N{EN DASH}")

    assert mixed.infer("slow", ROW).status == 200
    expect(figure(slow, "share")).to_have_text("100%")

    def refused_until_it_shows():
        assert mixed.infer("slow", ROW, deadline="20ms").status in (429, 504)
        return slow.locator(".mark.refused").count()

    wait_for(refused_until_it_shows)
    expect(figure(slow, "share")).to_have_text(re.compile(r"^[0-5]?\d(\.\d)?%$"))
    for mark in (".mark.on_time", ".mark.p50", ".mark.p99", ".mark.batch", ".deadline"):
        expect(slow.locator(mark)).to_have_attribute("d", re.compile(r"^M[-\d. MLHVz]+$"))


def test_the_first_snapshot_alone_shows_totals(mixed, visit):
    for inputs in (ROW, ROW, ROW, tensor("unknown", [1])):
        mixed.infer(quote(HTML_NAME), inputs)
    page = visit(mixed)
    first = mixed.get("/status").body
    page.route("**/status", lambda route: route.fulfill(body=first))
    page.reload()
    model = card(page, HTML_NAME)
    expect(figure(model, "total")).to_have_text("4")
    expect(model.locator("[data-is=outcomes]")).to_contain_text(re.compile(r"on time 3\s+invalid 1"))
    expect(model).to_contain_text("3 batches since start")


def test_counts_that_go_back_are_not_taken_for_traffic(mixed, visit):
    snapshot = mixed.get("/status").json
    (slow,) = (version for version in snapshot["versions"] if version["name"] == "slow")
    counts = iter([(900, 900), (0, 0), (30, 10)])

    def answer(route):
        if step := next(counts, None):
            snapshot["clock_s"] += 1
            slow["outcomes"] |= dict(zip(("on_time", "refused"), step, strict=True))
        route.fulfill(body=json.dumps(snapshot))

    page = visit(mixed)
    page.goto("about:blank")
    page.route("**/status", answer)
    page.goto(f"http://{mixed.address}/")
    expect(figure(card(page, "slow"), "share")).to_have_text("75.0%")
    expect(figure(card(page, "slow"), "rate")).to_have_text("20")


def test_a_hundred_models_on_a_phone_by_keyboard(mixed, visit):
    snapshot = mixed.get("/status").json
    one = snapshot["versions"][-1]
    snapshot["versions"] = [one | {"name": f"{'long_' * 12}{number:02}"} for number in range(100)]
    page = visit(mixed)
    page.set_viewport_size({"width": 360, "height": 700})
    page.route("**/status", lambda route: route.fulfill(body=json.dumps(snapshot)))
    page.reload()
    expect(page.locator(".model")).to_have_count(100)
    expect(page.locator(".model[open]")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_role("searchbox").fill("_77")
    shown = page.locator(".model:visible")
    expect(shown).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(shown.get_by_role("img")).to_have_count(3)
    with page.expect_response("**/status"):
        pass
    expect(shown.locator("summary")).to_be_focused()


def test_it_works_behind_a_path_prefix(mixed, visit):
    def strip_prefix(route):
        reply = mixed.get(route.request.url.partition("/edge/a")[2] or "/")
        route.fulfill(body=reply.body, headers=dict(reply.headers))

    page = visit(mixed)
    page.route(re.compile("/edge/a"), strip_prefix)
    with page.expect_request("**/edge/a/status"):
        page.goto(f"http://{mixed.address}/edge/a")
    expect(card(page, "fraud")).to_be_visible()


def test_models_come_and_go_and_the_node_restarts(tmp_path, visit):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    doubler(tmp_path / "first" / "1" / "model.onnx")
    with serving(tmp_path, port=port) as node:
        page = visit(node, tolerated="Failed to load resource")
        expect(version_row(card(page, "first"), "1")).to_contain_text("Serving")
        doubler(tmp_path / "first" / "2" / "model.onnx")
        expect(version_row(card(page, "first"), "2")).to_contain_text("Serving")
        expect(version_row(card(page, "first"), "1")).to_contain_text("Unloaded")
        shutil.rmtree(tmp_path / "first")
        expect(page.get_by_text("This node has no models")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("Unreachable")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")

    doubler(tmp_path / "second" / "1" / "model.onnx")
    with serving(tmp_path, "--workers", 2, port=port):
        expect(page.get_by_role("status")).to_have_text("Ready")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator("[data-is=workers]")).to_have_text("2")
        expect(figure(card(page, "second"), "state")).to_have_text("Serving")


def test_it_asks_for_a_key_and_keeps_it_for_the_tab(tmp_path, visit):
    key = "a-key-for-the-status-page"
    with serving(doubler(tmp_path / "secret.onnx"), env=os.environ | {"DUETIME_API_KEY": key}) as node:
        page = visit(node, tolerated="401")
        field = page.get_by_label("This node needs an API key")
        expect(field).to_be_focused()
        assert "secret" not in page.content()
        field.fill("wrong \N{SNOWMAN}")
        field.press("Enter")
        expect(page.get_by_text("does not know that key")).to_be_visible()
        field.fill(key)
        field.press("Enter")
        expect(card(page, "secret")).to_be_visible()

        page.reload()
        expect(card(page, "secret")).to_be_visible()
        assert page.evaluate("localStorage.length") == 0 and key not in page.url
        page.get_by_role("button", name="Forget key").click()
        expect(field).to_be_visible()
        page.close()
