"""Plays a guest's drivers through QEMU's qtest protocol, so that no guest system need boot."""
import base64
import socket
import struct

SLOT = 4
PORT = 0xC000
RING, BUFFER = 0x100000, 0x200000
INFLATE_QUEUE, REPORTING_QUEUE = 0, 3
REPORTING_FEATURE = 1 << 5
DEVICE_WRITES = 2
BALLOON_SIZE = 24  # the register in which the driver says how many pages it has given up


class Qtest:
    """Give QEMU `arguments`, and call `accept` once it has started."""

    def __init__(self, path):
        self.listener = socket.create_server(str(path), family=socket.AF_UNIX)
        path.chmod(0o666)
        self.arguments = ["-qtest", f"unix:{path}", "-qtest-log", "none"]
        self.stream = None

    def accept(self):
        self.listener.settimeout(60)
        with self.listener, self.listener.accept()[0] as connection:
            connection.settimeout(60)
            self.stream = connection.makefile("rw")

    def __call__(self, *words):
        print(*words, file=self.stream, flush=True)
        answer = self.stream.readline().split()
        if not answer:
            raise EOFError("QEMU has died")
        assert answer[0] == "OK", answer
        return int(answer[1], 0) if answer[1:] else None

    def write(self, address, data):
        self("b64write", address, len(data), base64.b64encode(data).decode())

    def _submit(self, queue, features, address, length, flags):
        """Sets up the legacy virtio device in SLOT, and has it take one buffer."""
        for register, value in ((0x10, PORT), (0x04, 0b101)):  # its ports; I/O and bus mastering
            self("outl", 0xCF8, 1 << 31 | SLOT << 11 | register)
            self("outl", 0xCFC, value)
        for status in (0, 3):  # reset; a driver is here
            self("outb", PORT + 18, status)
        self("outl", PORT + 4, features)
        self("outw", PORT + 14, queue)
        entries = self("inw", PORT + 12)
        assert entries > 0
        descriptors = struct.pack("<QIHH", address, length, flags, 0).ljust(16 * entries, b"\0")
        used_ring = (18 * entries + 6 + 4095) // 4096 * 4096  # on the page after the other two
        rings = descriptors + struct.pack("<HHH", 0, 1, 0)
        self.write(RING, rings.ljust(used_ring + 4096, b"\0"))
        self("outl", PORT + 8, RING >> 12)
        self("outb", PORT + 18, 7)  # the driver is ready
        self("outw", PORT + 16, queue)
        assert any(self("readw", RING + used_ring + 2) == 1 for _ in range(10000))

    def inflate_balloon(self, address, length):
        frames = range(address >> 12, (address + length) >> 12)
        self.write(BUFFER, struct.pack(f"<{len(frames)}I", *frames))
        self._submit(INFLATE_QUEUE, 0, BUFFER, 4 * len(frames), 0)
        self("outl", PORT + BALLOON_SIZE, self("inl", PORT + BALLOON_SIZE) + len(frames))

    def report_free_pages(self, address, length):
        self._submit(REPORTING_QUEUE, REPORTING_FEATURE, address, length, DEVICE_WRITES)

    def eject_dimm(self, slot):
        """What ACPI code does once the guest has agreed to an unplug."""
        self("outl", 0xA00, slot)
        self("outb", 0xA14, 8)
