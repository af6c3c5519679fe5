"""A small FHIR server on loopback, whose next answers a test can script."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


def outcome(text, severity="error"):
    issue = {"severity": severity, "code": "processing", "diagnostics": text}
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def page(resources, following=None):
    links = [{"relation": "next", "url": following}] if following else []
    listed = [{"resource": resource} for resource in resources]
    return {"resourceType": "Bundle", "type": "searchset", "link": links, "entry": listed}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        token = self.headers.get("Authorization")
        server.requests.append((self.path, token))
        kind, _, name = address.path.removeprefix("/fhir/").partition("/")
        query = dict(parse_qsl(address.query))
        if server.token and token != f"Bearer {server.token}":
            return self.send(401, outcome(f"{token} has expired"))
        if scripted := server.script[kind, int(query.get("offset", 0))]:
            return scripted.pop(0)(self)
        found = [one for one in server.resources if one["resourceType"] == kind]
        if name:
            found = [one for one in found if one["id"] == name]
            return self.send(200, found[0]) if found else self.send(404, outcome("Not found"))
        if "patient" in query:
            found = [x for x in found if x["subject"]["reference"] == f"Patient/{query['patient']}"]
        start = int(query.get("offset", 0))
        end = start + min(server.page_size, int(query["_count"]))
        following = f"{server.url}/{kind}?{urlencode(query | {'offset': end})}"
        return self.send(200, page(found[start:end], following if end < len(found) else None))

    def send(self, status, resource, headers=(), cut_short=False):
        body = resource if isinstance(resource, bytes) else json.dumps(resource).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut_short else body)
        self.close_connection = cut_short

    def log_message(self, *_):
        pass


@contextmanager
def serving(resources, page_size=100, token=None, handler=Handler):
    """`script[type, offset]` lists functions of the handler that answer first for that page."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.resources, server.page_size, server.token = list(resources), page_size, token
    server.url = f"http://127.0.0.1:{server.server_port}/fhir"
    server.requests, server.script = [], defaultdict(list)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
