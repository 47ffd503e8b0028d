"""Several nodes at once, and a model that tells where it ran."""

import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

from tests.support.models import python_model
from tests.support.node import serving, tensor, wait_for

HOLD, RAISE, DIE = -11, -12, -13
"""Inputs that `witness` obeys."""

_WITNESS = f"""
    import os, pathlib, time

    class Model:
        inputs = {{"x": ("FP32", [-1, 4])}}
        outputs = {{"y": ("FP32", [-1, 4])}}

        def predict(self, inputs):
            x, desk = inputs["x"], pathlib.Path(os.environ["DESK"])
            with (desk / "seen").open("a") as seen:
                print(*x[:, 0], file=seen)
            while {HOLD} in x and (desk / "hold").exists():
                time.sleep(0.01)
            if {RAISE} in x and not (desk / "tolerant").exists():
                raise ValueError("unlucky")
            if {DIE} in x and not (desk / "tolerant").exists():
                os.kill(os.getpid(), 9)
            return {{"y": x * 2}}
"""


def witness(path):
    """A doubler that notes the first value of each row on its node's desk. Every copy has one digest."""
    return python_model(path, _WITNESS)


def seen(node):
    return {float(word) for word in (node.desk / "seen").read_text().split()}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def upstream(port, role="central", **keys):
    keys = {"url": f"http://127.0.0.1:{port}", "role": role, **keys}
    return "[[upstreams]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


@contextlib.contextmanager
def site(folder, name, config="", *arguments, **options):
    """A node of that name. It serves the repository `folder / name`, if there is one."""
    desk = folder / f"{name}.desk"
    desk.mkdir(exist_ok=True)
    (desk / "seen").touch()
    (folder / f"{name}.toml").write_text(f'[server]\nname = "{name}"\n{config}')
    arguments = [*arguments, "--config", folder / f"{name}.toml", *[folder / name] * (folder / name).is_dir()]
    with serving(*arguments, env=os.environ | {"DESK": str(desk)}, **options) as node:
        node.desk = desk
        yield node


@contextlib.contextmanager
def sites(folder, configs, ports):
    """Nodes that start together, and have all found their upstreams."""
    with contextlib.ExitStack() as stack:
        nodes = [
            stack.enter_context(site(folder, name, config, port=port, wait=False))
            for (name, config), port in zip(configs.items(), ports, strict=True)
        ]
        for node in nodes:
            node.wait_until_ready()
        wait_for(lambda: not any(node.metric("duetime_upstream_up") < _listed(node) for node in nodes))
        yield nodes


def _listed(node):
    return node.get("/metrics").body.count(b"\nduetime_upstream_up{")


def ask(node, model, value=1, *, rows=1, deadline="20s", headers=None, **fields):
    """`model` may go on with /versions/N. With `deadline=None`, the model's own applies."""
    body = json.dumps({"inputs": [tensor("x", [[value] * 4] * rows)], **fields})
    headers = (headers or {}) | ({"Duetime-Deadline": deadline} if deadline else {})
    return node.post(f"/v2/models/{model}/infer", body, headers)


def route_of(reply):
    assert reply.status == 200, reply.body
    return reply.headers["Duetime-Place"], reply.headers["Duetime-Reason"]


def forwarded(node):
    return node.metric("duetime_upstream_requests_total")


def unload(node, model):
    assert node.post(f"/v2/repository/models/{model}/unload").status == 200


@contextlib.contextmanager
def held(node, model, *, queued=0):
    """The witness is stuck in a run, with requests waiting behind it. All are answered in the end."""
    stay = {"Duetime-Local-Only": "true", "Duetime-Degrade": "false"}
    (node.desk / "seen").write_text("")
    (node.desk / "hold").touch()
    with ThreadPoolExecutor(1 + queued) as pool:
        try:
            calls = [pool.submit(ask, node, model, HOLD, deadline="none", headers=stay)]
            wait_for(lambda: HOLD in seen(node))
            calls += [pool.submit(ask, node, model, deadline="none", headers=stay) for _ in range(queued)]
            wait_for(lambda: node.metric("duetime_queue_depth", model=model) == queued)
            yield
        finally:
            (node.desk / "hold").unlink()
        assert [call.result().status for call in calls] == [200] * len(calls)
