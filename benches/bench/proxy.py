"""A loopback proxy that adds a network's delay without limiting its bandwidth."""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def carry(source: socket.socket, sink: socket.socket, delay: float) -> None:
    in_flight: queue.Queue[tuple[float, bytes]] = queue.Queue(maxsize=64)

    def deliver() -> None:
        while (packet := in_flight.get())[1]:
            time.sleep(max(0, packet[0] - time.monotonic()))
            with suppress(OSError):
                sink.sendall(packet[1])
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    with suppress(OSError):
        while data := source.recv(1 << 18):
            in_flight.put((time.monotonic() + delay, data))
    in_flight.put((0, b""))


@contextmanager
def delayed(port: int, round_trip: float) -> Iterator[int]:
    """Gives the port to connect to in place of `port`."""

    def accept(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for source, sink in [(client, server), (server, client)]:
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = (source, sink, round_trip / 2)
                    threading.Thread(target=carry, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
