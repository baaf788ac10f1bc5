"""A loopback TCP proxy that puts a real peer into an outage, or stalls it within a transfer."""

import socket
import threading
from contextlib import suppress

from breastcad_node.transport.dimse.associations import shutdown_socket


class TcpProxy:
    """Forwards `port` to `target_port`.

    While `is_down`, connections are closed at once. After `response_limit` bytes from the target on
    one connection, nothing more is forwarded and `stalled` is set; with `disconnects`, the
    connection is then closed. `request_limit` does the same for bytes to the target.
    """

    def __init__(self, target_port):
        self.target_port, self.stalled = target_port, threading.Event()
        self.is_down, self.response_limit, self.disconnects = False, None, False
        self.request_limit = None
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port, self._sockets = self._server.getsockname()[1], [self._server]
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def restore(self):
        self.is_down, self.response_limit, self.request_limit = False, None, None

    def close(self):
        for each in self._sockets:
            shutdown_socket(each)
            each.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                self._sockets.append(client := self._server.accept()[0])
                self._sockets.append(target := socket.socket())
                if self.is_down or target.connect_ex(("127.0.0.1", self.target_port)):
                    shutdown_socket(client)
                    continue
                for arguments in (
                    (client, target, self.request_limit),
                    (target, client, self.response_limit),
                ):
                    threading.Thread(target=self._forward, args=arguments, daemon=True).start()

    def _forward(self, source, sink, limit):
        byte_count = 0
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(2**16):
                if limit is not None and byte_count + len(chunk) > limit:
                    sink.sendall(chunk[: limit - byte_count])
                    self.stalled.set()
                    if self.disconnects:
                        break
                    return
                sink.sendall(chunk)
                byte_count += len(chunk)
        shutdown_socket(source)
        shutdown_socket(sink)
