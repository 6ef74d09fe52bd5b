"""Thirty visitors press Run together, while one more keeps changing the quantity. They speak
Bokeh's protocol over loopback, without browsers.

Run: python -m benchmarks.dashboard_visitors [--groups N]
Further groups of thirty show whether memory grows with each.
"""

import argparse
import asyncio
import json
import re
from time import monotonic

import numpy as np
import psutil
from tornado.httpclient import AsyncHTTPClient
from tornado.websocket import websocket_connect

from benchmarks.dashboard_server import compile_samplers, run_server
from benchmarks.pages import check_threshold, print_measurements

VISITOR_COUNT = 30
MAX_LATENCY_SECONDS = 0.5
FINAL_STATUS = r"(?:>|&gt;)(Converged|Not converged|Failed)(?:<|&lt;)"
SESSION_EXPIRY_SECONDS = 25  # for the server to destroy closed sessions


def find_model_id(node, predicate):
    """Return the id of the model, in a document's JSON, whose attributes satisfy `predicate`."""
    if isinstance(node, dict):
        if "id" in node and predicate(node.get("attributes", {})):
            return node["id"]
        node = list(node.values())
    children = node if isinstance(node, list) else ()
    return next(filter(None, (find_model_id(child, predicate) for child in children)), None)


class Visitor:
    async def connect(self, address):
        page = await AsyncHTTPClient().fetch(f"http://{address}/", request_timeout=120)
        token = re.search(r'"token":"([^"]+)"', page.body.decode())[1]
        self.socket = await websocket_connect(f"ws://{address}/ws", subprotocols=["bokeh", token])
        self.socket.protocol.set_nodelay(True)  # as browsers do
        await self.read_until('"ACK"')
        self.send_message("PULL-DOC-REQ", {})
        self.document = json.loads(await self.read_until('"roots"'))
        # Looked up now, because thirty searches would later stagger the clicks and the timing.
        self.run_button_id = find_model_id(self.document, lambda model: model.get("label") == "Run")
        self.profile_id = find_model_id(self.document, lambda model: model.get("name") == "profile")
        self.send_event("document_ready", [])
        await self.read_until("Colour")  # the diagrams, which follow the first paint
        self.was_queued = False
        return self

    def send_message(self, kind, content):
        for part in ({"msgid": str(monotonic()), "msgtype": kind}, {}, content):
            self.socket.write_message(json.dumps(part))

    def send_event(self, name, entries):
        data = {"type": "event", "name": name, "values": {"type": "map", "entries": entries}}
        event = {"kind": "MessageSent", "msg_type": "bokeh_event", "msg_data": data}
        self.send_message("PATCH-DOC", {"events": [event]})

    async def read_until(self, pattern):
        while (part := await self.socket.read_message()) is not None:
            if isinstance(part, str) and re.search(pattern, part):
                return part
        raise ConnectionError("The server closed the connection.")

    async def run_fit(self):
        """Press Run, and return whether the fit converged."""
        self.send_event("button_click", [["model", {"id": self.run_button_id}]])
        painted = {"kind": "ModelChanged", "model": {"id": self.profile_id}, "attr": "tags"}
        while not re.search(FINAL_STATUS, message := await self.read_until('"events"')):
            self.was_queued |= "Queued" in message
            if f'"{self.profile_id}"' in message:  # as a browser asks for the next frame
                self.send_message("PATCH-DOC", {"events": [painted | {"new": [monotonic()]}]})
        return re.search(FINAL_STATUS, message)[1] == "Converged"

    async def measure_latencies(self, latencies):
        """Change the quantity repeatedly, and append the latency of each response."""
        group = find_model_id(self.document, lambda model: "E(B−V)" in model.get("labels", ()))
        change = {"kind": "ModelChanged", "model": {"id": group}, "attr": "active"}
        while True:
            for choice, label in [(1, "Aᵥ (mag)"), (0, "A₆₂₅₀ (mag)")]:
                start = monotonic()
                self.send_message("PATCH-DOC", {"events": [change | {"new": choice}]})
                await self.read_until('"axis_label","new":' + re.escape(json.dumps(label)))
                latencies.append(monotonic() - start)
                await asyncio.sleep(0.4)


async def run_group(address, count, latencies):
    """They arrive one after another, press Run together, and leave when all have ended."""
    visitors = []
    for _ in range(count):
        visitors.append(await Visitor().connect(address))
        await asyncio.sleep(0.1)
    arrived, start = len(latencies), monotonic()
    converged = await asyncio.wait_for(
        asyncio.gather(*(visitor.run_fit() for visitor in visitors)), 1200
    )
    for visitor in visitors:
        visitor.socket.close()
    return (
        sum(converged),
        sum(visitor.was_queued for visitor in visitors),
        monotonic() - start,
        arrived,
    )


async def run_scenario(address, process, group_count):
    def get_memory_mb():
        return psutil.Process(process.pid).memory_info().rss / 1e6

    probe = await Visitor().connect(address)
    await probe.run_fit()  # so that the baseline includes the models and every import
    before, latencies = get_memory_mb(), []
    probe_task = asyncio.create_task(probe.measure_latencies(latencies))
    phases, groups = {"arrive": [], "run": [], "leave": []}, []
    for _ in range(group_count):
        latencies.clear()
        converged, queued, duration, arrived = await run_group(address, VISITOR_COUNT, latencies)
        during, left = get_memory_mb(), len(latencies)
        await asyncio.sleep(SESSION_EXPIRY_SECONDS)
        check_threshold(queued > 0, "Waiting visitors are shown their position in the queue")
        groups.append((converged, duration, during, get_memory_mb()))
        for times, part in zip(phases.values(), np.split(latencies, [arrived, left]), strict=True):
            times.extend(part)
    if not probe_task.cancel():
        probe_task.result()
    check_threshold(all(group[0] == VISITOR_COUNT for group in groups), "Every fit converges")
    for phase, times in phases.items():
        check_threshold(max(times) < MAX_LATENCY_SECONDS, f"Latency while they {phase}")
    converged, duration, during, after = (
        ", ".join(f"{value:.0f}" for value in column) for column in zip(*groups, strict=True)
    )
    return [
        ("Visitors whose fit converged", converged),
        ("Until the last fit ends", f"{duration} s"),
        *(
            (
                f"Latency while they {phase}: median, maximum",
                f"{1000 * np.median(times):.0f}, {1000 * max(times):.0f} ms",
            )
            for phase, times in phases.items()
        ),
        (
            "Memory before; as the fits end; after they leave, with their fits kept",
            f"{before:.0f}; {during}; {after} MB",
        ),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=1)
    group_count = parser.parse_args().groups
    compile_samplers()
    with run_server() as server:
        rows = asyncio.run(run_scenario(*server, group_count))
    print_measurements(rows)
