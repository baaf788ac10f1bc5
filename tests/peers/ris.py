"""A RIS for the tests: the hl7 library's MLLP server, and an HTTP server for webhooks."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from hl7.mllp import start_hl7_server


@contextmanager
def run_mllp_server(tls_context=None):
    """Yield `port`, the `messages` received, and `acknowledge`, which a test may replace."""
    peer = SimpleNamespace(messages=[], acknowledge=lambda message: message.create_ack())

    async def serve_connection(reader, writer):
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                peer.messages.append(message := await reader.readmessage())
                writer.writemessage(peer.acknowledge(message))
                await writer.drain()
        writer.close()

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # a refused TLS handshake
    server = loop.run_until_complete(
        start_hl7_server(serve_connection, "127.0.0.1", 0, encoding="utf-8", ssl=tls_context)
    )
    peer.port = server.sockets[0].getsockname()[1]
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield peer
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@contextmanager
def run_http_server():
    """Yield `port`, the `requests` received, and `respond`: a request's (status, headers, body)."""
    peer = SimpleNamespace(requests=[], respond=lambda request: (204, {}, b""))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
            peer.requests.append(request)
            status, headers, content = peer.respond(request)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        peer.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield peer
        finally:
            server.shutdown()
