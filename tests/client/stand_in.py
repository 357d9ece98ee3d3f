"""A server that gives scripted answers, for the failures that a real reception cannot be made to have."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

AT = "2027-01-01T00:00:00Z"
PROCESS = {"id": "p1", "type": "t", "status": 1, "state": "waiting", "created_at": AT, "updated_at": AT}
# In place of an answer: hang up, or say nothing.
HANG_UP, SILENCE = "hang up", "silence"


@contextmanager
def stand_in(*answers, tls=None):
    """An answer is a status, (status, body), (status, body, headers), or a function of the request's body."""
    answers, requests, over = iter(answers), [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(
                SimpleNamespace(path=self.path, headers=self.headers, body=body, on=self.connection)
            )
            answer = next(answers)
            answer = answer(body) if callable(answer) else answer
            if answer in (HANG_UP, SILENCE):
                self.close_connection = True
                over.wait(60 if answer == SILENCE else 0)
                return
            if isinstance(answer, int):
                answer = answer, PROCESS if answer < 300 else {"detail": f"said {answer}"}
            status, content, headers = (*answer, {})[:3]
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", requests
        finally:
            over.set()
            server.shutdown()
