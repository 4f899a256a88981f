"""The race's callers: the least HTTP/2 and HTTP/1.1 that makes a call on loopback.

They share the server's cores, so what they spend is taken from every entrant, and most from the fastest. They cost a
third of what grpcio does, copy no photo and read no status beyond success. `edged-bench latency` uses grpcio.
"""

import re
import socket
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from edged_bench.load import CallError

HOST = "127.0.0.1"
TIMEOUT_S = 60

Send = Callable[[int], bytes]

# RFC 9113: frame types, flags, settings and defaults.
_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4
_INITIAL_WINDOW, _MAX_FRAME = 4, 5
_DEFAULTS = {_INITIAL_WINDOW: 65_535, _MAX_FRAME: 16_384}
_WIDE_OPEN = 2**30
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_FRAME = struct.Struct(">IBI")  # Length and type in one word, flags, stream.


class Line(ABC):
    """One connection, for one thread, with one call at a time."""

    def __init__(self, port: int, path: str) -> None:
        self._socket = socket.create_connection((HOST, port))
        for limit in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # Python's own timeout doubles the system calls.
            self._socket.setsockopt(socket.SOL_SOCKET, limit, struct.pack("ll", TIMEOUT_S, 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")
        self._path = path

    @staticmethod
    def framed(message: bytes) -> bytes:
        return message

    @abstractmethod
    def call(self, body: bytes) -> bytes:
        """Send what `framed` made, and return the reply."""

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _read(self, count: int) -> bytes:
        if len(data := self._reader.read(count) or b"") < count:
            raise CallError("the connection closed or timed out")
        return data

    def _write(self, parts: Sequence[bytes | memoryview]) -> None:
        if parts and self._socket.sendmsg(parts) < sum(map(len, parts)):
            raise CallError("the connection closed or timed out")


class HttpLine(Line):
    def call(self, body: bytes) -> bytes:
        head = f"POST {self._path} HTTP/1.1\r\nhost: {HOST}\r\ncontent-length: {len(body)}\r\n\r\n"
        self._write([head.encode(), body])
        lines = []
        while line := self._reader.readline().strip():
            lines.append(line)
        found = re.match(rb"(?i)HTTP/1.1 200.*content-length: *(\d+)", b" ".join(lines))
        if not found:
            raise CallError(lines[0].decode(errors="replace") if lines else "the connection closed or timed out")
        return self._read(int(found[1]))


class GrpcLine(Line):
    def __init__(self, port: int, path: str) -> None:
        super().__init__(port, path)
        self._stream, self._settings = -1, dict(_DEFAULTS)
        self._window = _DEFAULTS[_INITIAL_WINDOW]
        fields = [":method", "POST", ":scheme", "http", ":path", path, ":authority", HOST, "te", "trailers"]
        fields += ["content-type", "application/grpc", "grpc-timeout", f"{TIMEOUT_S}S"]
        strings = [bytes([len(text)]) + text.encode() for text in fields]
        self._headers = b"".join(b"\0" + name + value for name, value in zip(strings[::2], strings[1::2], strict=True))
        settings = _frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW, _WIDE_OPEN))
        self._write([_PREFACE, *settings, *_frame(_WINDOW_UPDATE, 0, 0, _WIDE_OPEN.to_bytes(4))])

    @staticmethod
    def framed(message: bytes) -> bytes:
        return b"\0" + len(message).to_bytes(4) + message

    def call(self, body: bytes) -> bytes:
        self._stream += 2
        unsent, reply = memoryview(body), b""
        out, credit = _frame(_HEADERS, _END_HEADERS, self._stream, self._headers), 0
        while True:
            room = min(len(unsent), self._window, self._settings[_INITIAL_WINDOW] + credit, self._settings[_MAX_FRAME])
            if room > 0:
                out += _frame(_DATA, _END_STREAM if room == len(unsent) else 0, self._stream, unsent[:room])
                unsent, credit, self._window = unsent[room:], credit - room, self._window - room
                continue
            self._write(out)
            word, flags, stream = _FRAME.unpack(self._read(_FRAME.size))
            kind, payload = word & 0xFF, self._read(word >> 8)
            out = self._keep_house(kind, flags, payload) if stream == 0 else []
            if stream != self._stream:
                continue
            if kind == _WINDOW_UPDATE:
                credit += int.from_bytes(payload)
            elif kind == _DATA:
                reply += payload
            elif kind == _RST_STREAM or (kind == _HEADERS and flags & _END_STREAM):
                if not reply:
                    raise CallError("a gRPC error")
                return reply[5:]

    def _keep_house(self, kind: int, flags: int, payload: bytes) -> list[bytes | memoryview]:
        """Take in a frame that is about the connection, and give the answer that it is owed."""
        if kind == _WINDOW_UPDATE:
            self._window += int.from_bytes(payload)
        elif kind == _GOAWAY:
            raise CallError("the server is closing the connection")
        elif kind == _PING and not flags & _ACK:
            return _frame(_PING, _ACK, 0, payload)
        elif kind == _SETTINGS and not flags & _ACK:
            self._settings.update(struct.iter_unpack(">HI", payload))
            return _frame(_SETTINGS, _ACK, 0, b"")
        return []


def _frame(kind: int, flags: int, stream: int, payload: bytes | memoryview) -> list[bytes | memoryview]:
    return [_FRAME.pack(len(payload) << 8 | kind, flags, stream), payload]


@contextmanager
def caller(kind: type[Line], port: int, path: str, messages: Iterable[bytes]) -> Iterator[Send]:
    """A function that sends the numbered message, going round them again as the numbers grow."""
    lines: dict[int, Line] = {}
    bodies = [kind.framed(message) for message in messages]

    def send(number: int) -> bytes:
        thread = threading.get_ident()
        try:
            if thread not in lines:
                lines[thread] = kind(port, path)
            return lines[thread].call(bodies[number % len(bodies)])
        except (OSError, CallError) as error:
            if line := lines.pop(thread, None):
                line.close()
            raise CallError(str(error)) from None

    try:
        yield send
    finally:
        for line in lines.values():
            line.close()
