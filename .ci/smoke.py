"""Serve the iris example with the `duetime` command beside this interpreter, and check one answer."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

SETOSA = {"inputs": [{"name": "X", "shape": [1, 4], "datatype": "FP32", "data": [5.1, 3.5, 1.4, 0.2]}]}


def main(model: str) -> None:
    command = [str(Path(sys.executable).with_name("duetime")), "serve", model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as node:
        try:
            url = next(line.split()[-1] for line in node.stdout or () if "ready on" in line)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{url}/v2/models/iris/infer", json.dumps(SETOSA).encode(), 30) as reply:
                label = json.load(reply)["outputs"][0]["data"]
        finally:
            node.terminate()
    if label != ["setosa"] or node.returncode:
        sys.exit(f"expected setosa and a clean stop, got {label} and status {node.returncode}")


if __name__ == "__main__":
    main(sys.argv[1])
