"""A strict server on 127.0.0.1 that speaks Gemini, Responses, Chat Completions and Claude's Messages.

    def script(conversation):
        return Answer(code="print(1)") if conversation.turn == 0 else "Done."

    with Loopback(script, latency_s=2) as server:
        server.env        # keys and addresses that point the SDKs here
        server.base_url   # for --base-url
        server.requests   # what was asked, in order
        server.rejected   # why requests were refused as invalid; a correct client leaves it empty

A script returns text, an Answer, a Fault or a Raw response. It is called from many threads.
"""

import json
import re
import sys
import threading
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopback_apis import Chat, Claude, Gemini, Responses
from loopback_rules import Invalid
from loopback_script import FATAL_FAULTS, FILTER_FAULTS, PASSING_FAULTS, Answer, Conversation, Fault, Raw

from circle_kernel.models.wire import without_nulls

__all__ = [
    "FATAL_FAULTS",
    "FILTER_FAULTS",
    "KEY",
    "PASSING_FAULTS",
    "Answer",
    "Conversation",
    "Fault",
    "Loopback",
    "Raw",
    "runs",
]

KEY = "loopback-key/7f3a9c1e5b"
_ROUTES = {
    r"/v1(?:beta)?/models/([^/:]+):generateContent": Gemini,
    r"/v1/responses()": Responses,
    r"/v1/chat/completions()": Chat,
    r"/v1/messages()": Claude,
    # Vertex AI and Azure.
    r"/v1beta1/(?:projects/[^/]+/locations/[^/]+/)?publishers/google/models/([^/:]+):generateContent": Gemini,
    r"/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/([^/:]+):rawPredict": Claude,
    r"/openai/v1/responses()": Responses,
    r"/openai/responses()\?api-version=[\w-]+": Responses,
    r"/openai/deployments/[^/]+/chat/completions()\?api-version=[\w-]+": Chat,
}


def runs(*cells, then="Done."):
    """A script that runs one cell a turn, and then ends with words."""
    return lambda talk: Answer(code=cells[talk.turn]) if talk.turn < len(cells) else then


@dataclass(frozen=True)
class Logged:
    conversation: Conversation
    path: str
    body: dict
    answer: object
    headers: dict  # with names in lower case


class Loopback:
    def __init__(self, script=lambda talk: "Done.", *, latency_s=0.0, log=True, port=0):
        self.script = script
        self.latency_s = latency_s
        self.requests = []  # stays empty without `log`, for long benchmarks
        self.rejected = []
        self.extra_fields = set()  # of a body, which it takes besides those of the API
        self.refuses_nulls = True  # as some servers do, in a reply that comes back
        self.count = 0
        self.peak_in_flight = 0
        self._in_flight = 0
        self._log = log
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.loopback = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.base_url = f"{self.url}/v1"
        self.env = {
            "GEMINI_API_KEY": KEY,
            "GOOGLE_API_KEY": "",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": self.base_url,
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def point(self, monkeypatch):
        """Points this process and its children here, for one test."""
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)

    def respond(self, path, headers, data):
        """The response, or None to hang up."""
        with self._lock:
            self.count += 1
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            if self._closing.wait(self.latency_s):
                return None
            for pattern, api in _ROUTES.items():
                if match := re.fullmatch(pattern, path):
                    return self._answer(api, match[1], path, headers, json.loads(data))
            return Raw({"error": {"message": f"no such path: {path}"}}, 404)
        finally:
            with self._lock:
                self._in_flight -= 1

    def _answer(self, api, model, path, headers, body):
        headers = {name.lower(): value for name, value in headers.items()}
        header = "authorization" if "/projects/" in path else api.key_header.lower()
        key = headers.get(header, "").removeprefix("Bearer ")
        if key != KEY and api is not Chat:
            return api.error(Fault("bad_key"), key)
        body = body if self.refuses_nulls else without_nulls(body)
        try:
            talk = api.read({name: body[name] for name in body.keys() - self.extra_fields}, model)
        except Invalid as error:
            self.rejected.append(str(error))
            return Raw({"error": {"code": 400, "type": "invalid_request_error", "message": str(error)}}, 400)
        answer = self.script(talk)
        if self._log:
            self.requests.append(Logged(talk, path, body, answer, headers))
        match answer:
            case Raw():
                return answer
            case str():
                answer = Answer(answer)
            case Fault("disconnect"):
                return None
            case Fault("not_json"):
                return Raw(b"<html>Gateway</html>")
            case Fault("empty"):
                answer = Answer()
            case Fault("truncated"):
                answer = Answer("I cannot", cut_off=True)
            case Fault("malformed" | "filtered"):
                return Raw(api.write(talk, Answer(), answer.kind))
            case Fault():
                return api.error(answer, key)
        if talk.tool == "none":
            blocks = "".join(f"\n```python\n{cell}\n```\n" for cell in answer.cells)
            answer = replace(answer, text=answer.text + blocks, code=())
        return Raw(api.write(talk, answer, None))


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients are killed on purpose
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        data = self.rfile.read(length)
        raw = self.server.loopback.respond(self.path, self.headers, data) if len(data) == length else None
        if raw is None:
            self.close_connection = True
            return
        body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self.send_response(raw.status)
        for name, value in (
            ("Content-Type", "application/json"),
            ("Content-Length", len(body)),
            *raw.headers,
        ):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
