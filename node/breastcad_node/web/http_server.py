"""Runs the web application in a thread of the node's process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from breastcad_node.admin.sockets import bind_socket, create_web_tls_context
from breastcad_node.settings import WebSettings


@contextmanager
def run_web_server(settings: WebSettings, app: FastAPI) -> Iterator[None]:
    """Serve `app` during the block. Raises `OSError` on entry if the port cannot be bound."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        server_header=False,
        timeout_graceful_shutdown=2,
        proxy_headers=bool(settings.proxy),
        forwarded_allow_ips=str(settings.proxy),
    )
    config.load()
    config.ssl = create_web_tls_context(settings)
    server = uvicorn.Server(config)
    with bind_socket(settings.host, settings.port) as server_socket:
        thread = threading.Thread(target=server.run, args=([server_socket],), name="web")
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()
