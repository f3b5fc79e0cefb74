"""A way to the real libvirt on which one kind of answer is held back."""
import contextlib
import select
import socket
import socketserver
import threading


@contextlib.contextmanager
def holding_back(marker, path):
    """Yields the URI, an event that is set once an answer has `marker`, and one that frees it."""
    held, freed = threading.Event(), threading.Event()

    def relay(client, *_):
        with socket.socket(socket.AF_UNIX) as daemon, contextlib.suppress(ConnectionError):
            daemon.connect("/run/libvirt/libvirt-sock")
            while True:
                source = select.select([client, daemon], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is daemon and marker in data:
                    held.set()
                    freed.wait()
                (client if source is daemon else daemon).sendall(data)

    with socketserver.ThreadingUnixStreamServer(str(path), relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"qemu:///system?socket={path}", held, freed
        finally:
            freed.set()
            server.shutdown()
            path.unlink()
