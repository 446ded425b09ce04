"""What the mesh needs of netcat: `listen PORT PROGRAM...` and `dial ADDRESS PORT [SECONDS]`."""

import _thread
import os
import socket
import sys
from collections.abc import Callable


def tune(link: socket.socket) -> None:
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A pod that vanishes closes no connection.
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)


def serve(link: socket.socket, program: "tuple[str, ...]") -> None:
    import subprocess

    with link:
        tune(link)
        subprocess.call(program, stdin=link, stdout=link)
        # To close with input unread would reset the connection, and lose the last of the output.
        link.shutdown(socket.SHUT_WR)
        while link.recv(1 << 16):
            pass


def listen(port: str, *program: str) -> None:
    try:
        server = socket.socket(socket.AF_INET6)
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    except OSError:
        server = socket.socket()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.bind(("", int(port)))
    server.listen(256)
    while True:
        _thread.start_new_thread(quietly, (serve, server.accept()[0], program))


def send(link: socket.socket) -> None:
    for data in iter(lambda: os.read(0, 1 << 16), b""):
        link.sendall(data)
    link.shutdown(socket.SHUT_WR)


def dial(address: str, port: str, seconds: str = "") -> None:
    link = socket.create_connection((address, int(port)), 6)
    link.settimeout(int(seconds) if seconds else None)
    tune(link)
    _thread.start_new_thread(quietly, (send, link))
    for data in iter(lambda: link.recv(1 << 16), b""):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def quietly(work: "Callable[..., None]", *arguments: object) -> None:
    try:
        work(*arguments)
    except OSError:
        pass


if sys.argv[1] == "listen":
    listen(*sys.argv[2:])
quietly(dial, *sys.argv[2:])
