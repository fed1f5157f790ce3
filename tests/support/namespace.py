"""Runs a server that binds every interface in a network namespace that has only loopback.

A socket stays in the network namespace in which it was created. A helper process in the namespace
passes new sockets to the test process, whose threads relay between them and its own loopback.
"""

import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

from tests.support.requirements import require_executable, skip_or_fail

_HELPER_SCRIPT = """
import socket, subprocess, sys
channel = socket.socket(fileno=int(sys.argv[1]))
subprocess.run([sys.argv[2], "link", "set", "lo", "up"], check=True)
server = subprocess.Popen(sys.argv[3:])
try:
    while channel.recv(1):
        with socket.socket() as new_socket:
            socket.send_fds(channel, [b"."], [new_socket.fileno()])
finally:
    server.kill()
    server.wait()
"""


class Namespace(ExitStack):
    """Runs `command` until it is closed, or until this process dies."""

    def __init__(self, command, log):
        super().__init__()
        unshare = [require_executable("unshare"), "--map-root-user", "--net"]
        if subprocess.run([*unshare, "true"], capture_output=True).returncode:
            skip_or_fail("support for network namespaces")
        self._channel, helper_channel = socket.socketpair()
        self._channel_lock = threading.Lock()
        helper = [
            sys.executable,
            "-c",
            _HELPER_SCRIPT,
            str(helper_channel.fileno()),
            require_executable("ip"),
        ]
        with helper_channel:
            process = subprocess.Popen(
                [*unshare, *helper, *command],
                pass_fds=[helper_channel.fileno()],
                stdout=log,
                stderr=log,
            )
        self.pid = process.pid
        self.callback(process.wait)
        self.enter_context(self._channel)

    def create_socket(self):
        """Return a new TCP socket in the namespace."""
        with self._channel_lock:
            self._channel.send(b"?")
            _, (descriptor,), _, _ = socket.recv_fds(self._channel, 1, 1)
        return socket.socket(fileno=descriptor)

    def is_listening(self, port):
        with self.create_socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def forward_inbound_port(self, port):
        """Make the server's port reachable on our loopback."""
        self._start_relay(socket.socket(), self.create_socket, port)

    def forward_outbound_port(self, port):
        """Make a port on our loopback reachable for the server."""
        self._start_relay(self.create_socket(), socket.socket, port)

    def _start_relay(self, listener, create_target_socket, port):
        self.enter_context(listener)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
        listener.listen()
        self.callback(listener.shutdown, socket.SHUT_RDWR)  # wakes accept()
        _start_thread(_accept_connections, listener, create_target_socket, port)


def _start_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _accept_connections(listener, create_target_socket, port):
    with suppress(OSError):
        while True:
            _start_thread(_relay_connection, listener.accept()[0], create_target_socket, port)


def _relay_connection(client, create_target_socket, port):
    with suppress(OSError), client, create_target_socket() as target:
        target.connect(("127.0.0.1", port))
        for endpoint in (client, target):
            endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        response_thread = _start_thread(_copy_stream, target, client)
        _copy_stream(client, target)
        response_thread.join()


def _copy_stream(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
