"""A way to a real libvirt that a test can shut, or on which it can hold an answer back."""
import contextlib
import select
import socket
import threading
import time

from own_libvirt import uri_of


class Gate:
    """Passes connections on to libvirt while it is "open". Those that come while it is "shut" wait,
    as at a daemon that is stuck; while it is "down" they are dropped. An answer that contains
    `held_text` waits until that is None again."""

    def __init__(self, path, libvirts_socket, state="down"):
        self.uri, self.libvirts_socket = uri_of(path), libvirts_socket
        self.state, self.arrivals = state, 0
        self.held_text, self.has_held = None, False
        self.listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.relay, args=[client], daemon=True).start()

    def relay(self, client):
        with contextlib.suppress(OSError), client, socket.socket(socket.AF_UNIX) as daemon:
            state = self.state
            self.arrivals += state != "down"
            while state == "shut":
                time.sleep(0.01)
                state = self.state
            if state == "down":
                return
            daemon.connect(self.libvirts_socket)
            other = {client: daemon, daemon: client}
            while block := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                while ready is daemon and (text := self.held_text) and text in block:
                    self.has_held = True
                    time.sleep(0.01)
                other[ready].sendall(block)

    def close(self):
        self.state, self.held_text = "down", None
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
