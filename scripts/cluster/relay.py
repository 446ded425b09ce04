"""Runs a command in a new network namespace, and relays a free port of our loopback, which the
command finds in $PORT, to port 6443 of its own."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading

CLONE_NEWNET: int = 0x40000000


def copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def relay(outer: socket.socket) -> None:
    with outer, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", 6443)) as inner:
        for end in outer, inner:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=copy, args=(inner, outer), daemon=True)
        back.start()
        copy(outer, inner)
        back.join()


def serve() -> None:
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()


# A socket stays in the namespace in which it was made.
listener = socket.create_server(("127.0.0.1", 0), backlog=512)
if ctypes.CDLL(None).unshare(CLONE_NEWNET):
    sys.exit("cannot make a network namespace; this takes root")
threading.Thread(target=serve, daemon=True).start()
command = subprocess.Popen(sys.argv[1:], env={**os.environ, "PORT": str(listener.getsockname()[1])})
signal.signal(signal.SIGTERM, lambda *_: command.kill())
sys.exit(command.wait())
