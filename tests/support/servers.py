"""An OpenAI-compatible server on loopback, whose replies a test scripts."""

import base64
import io
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

HANGS_UP = (None, None)


def says(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content} | message,
    }
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}}


def calls(name, arguments, content=None):
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return says(content, "tool_calls", tool_calls=[{"id": "1", "type": "function", "function": function}])


def fails(status, message="no", code=None):
    return status, {"error": {"message": message, "code": code}}


def text_of(body):
    return "".join(part.get("text", "[image]") for part in body["messages"][-1]["content"])


def images_of(body):
    urls = [part["image_url"]["url"] for part in body["messages"][-1]["content"] if part["type"] == "image_url"]
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))) for url in urls]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        listing = {"data": [{"id": "m", "owned_by": self.server.software}]}
        self._answer(*(self.server.listing_faults.pop(0) if self.server.listing_faults else (200, listing)))

    def do_POST(self):
        sent = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(sent) < length:  # The request was cancelled.
            return
        server, body = self.server, json.loads(sent)
        with server.lock:
            server.bodies.append(body)
            server.keys.add(self.headers["Authorization"].removeprefix("Bearer "))
            server.open += 1
            server.most_open = max(server.most_open, server.open)
            reply = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        status, payload = reply(body) if callable(reply) else reply
        with server.lock:
            server.open -= 1
        self._answer(status, payload)

    def _answer(self, status, payload):
        if status is None:
            self.close_connection = True
            return
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(data)}.items():
                self.send_header(name, str(value))
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(*script, software="someone", listing_faults=()):
    """Each request gets the next reply, and the last one repeats. A reply may be a function of the request's body.

    The list of models names `software` as their owner, once `listing_faults` are used up.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.script, server.bodies, server.keys, server.lock = list(script), [], set(), threading.Lock()
        server.open = server.most_open = 0
        server.software, server.listing_faults = software, list(listing_faults)
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
