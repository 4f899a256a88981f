"""The Python client, blocking and asyncio. Both return the proto's messages and raise `edged.errors`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import index
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc

from edged.codes import error_of
from edged.errors import InvalidInputError
from edged.v1 import edged_pb2 as pb
from edged.v1.edged_pb2_grpc import EdgedServiceStub

DEFAULT_TARGET = "127.0.0.1:50051"

FilePath = str | PathLike[str]
R = TypeVar("R")

_OPTIONS = [("grpc.max_receive_message_length", 64_000_000), ("grpc.max_reconnect_backoff_ms", 2000)]


@dataclass(frozen=True)
class Access:
    """How to prove who you are, and check who the daemon is. Naming any file turns TLS on."""

    api_key: str | None = field(default=None, repr=False)
    tls: bool = False  # With no `ca`, the daemon's certificate must come from a public authority.
    ca: FilePath | None = None
    cert: FilePath | None = None
    cert_key: FilePath | None = None

    def credentials(self) -> grpc.ChannelCredentials | None:
        if bool(self.cert) != bool(self.cert_key):
            raise InvalidInputError("a client certificate and its key go together: give both or neither")
        files = [Path(path).read_bytes() if path else None for path in (self.ca, self.cert_key, self.cert)]
        return grpc.ssl_channel_credentials(*files) if self.tls or any(files) else None

    def metadata(self) -> tuple[tuple[str, str], ...]:
        key = (self.api_key or "").strip()
        if not (key.isascii() and key.isprintable()):  # gRPC's own complaint would quote the key.
            raise InvalidInputError("an API key has only printable ASCII characters: check how it was pasted")
        return (("authorization", f"Bearer {key}"),) if key else ()


class _Base:
    _transport: Any  # `grpc` or `grpc.aio`

    def __init__(self, target: str = DEFAULT_TARGET, access: Access | None = None, timeout_s: float | None = 60):
        access = access or Access()
        self.target = target
        self._metadata = access.metadata()
        self._timeout_s = timeout_s
        if credentials := access.credentials():
            self.channel = self._transport.secure_channel(target, credentials, _OPTIONS)
        else:
            self.channel = self._transport.insecure_channel(target, _OPTIONS)
        self._stub = EdgedServiceStub(self.channel)

    def _start(self, method: Any, request: object, timeout_s: float | None) -> Any:
        return method(request, timeout=self._timeout_s if timeout_s is None else timeout_s, metadata=self._metadata)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            silence = {grpc.StatusCode.UNAVAILABLE: "is unavailable", grpc.StatusCode.DEADLINE_EXCEEDED: "was too late"}
            where = f"{self.target} {silence[error.code()]}: " if error.code() in silence else ""
            raise error_of(error.code(), f"{where}{error.details()}") from error


def _infer_request(photo: bytes | FilePath, top_k: int, audit: bool) -> pb.InferRequest:
    image = Path(photo).read_bytes() if isinstance(photo, str | PathLike) else bytes(photo)
    return pb.InferRequest(image=image, top_k=_uint32("top_k", top_k), audit=audit)


def _feedback_request(
    ticket: str, label: str | None, class_index: int | None, correct: bool | None
) -> pb.FeedbackRequest:
    if sum(verdict is not None for verdict in (label, class_index, correct)) != 1:
        raise InvalidInputError("feedback takes exactly one of label, class_index and correct")
    number = None if class_index is None else _uint32("class_index", class_index)
    return pb.FeedbackRequest(ticket=ticket, label=label, class_index=number, correct=correct)


def _uint32(name: str, value: int) -> int:
    if not 0 <= value < 2**32:
        raise InvalidInputError(f"{name} must be from 0 to {2**32 - 1}, not {value}")
    return index(value)


class Client(_Base):
    """One connection, which any number of threads may share."""

    _transport = grpc

    def infer(
        self, photo: bytes | FilePath, top_k: int = 5, *, audit: bool = False, timeout_s: float | None = None
    ) -> pb.InferResponse:
        """Classify an encoded photo, or the file at a path."""
        return self._call(self._stub.Infer, _infer_request(photo, top_k, audit), pb.InferResponse, timeout_s)

    def feedback(
        self, ticket: str, label: str | None = None, *, class_index: int | None = None, correct: bool | None = None
    ) -> bool:
        """Say what the photo was, or only whether the answer was right. False means that this was a repeat."""
        request = _feedback_request(ticket, label, class_index, correct)
        return self._call(self._stub.Feedback, request, pb.FeedbackResponse).counted

    def describe(self) -> pb.DescribeResponse:
        return self._call(self._stub.Describe, pb.DescribeRequest(), pb.DescribeResponse)

    def status(self) -> pb.StatusResponse:
        return self._call(self._stub.Status, pb.StatusRequest(), pb.StatusResponse)

    def explain(self, ticket: str) -> pb.ExplainResponse:
        return self._call(self._stub.Explain, pb.ExplainRequest(ticket=ticket), pb.ExplainResponse)

    def wait_until_ready(self, timeout_s: float) -> None:
        """For a daemon that may still be starting. Other calls fail at once if it is not there."""
        with self._translated():
            self._stub.Describe(pb.DescribeRequest(), timeout_s, self._metadata, wait_for_ready=True)

    def close(self) -> None:
        self.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: Any, request: object, _returns: type[R], timeout_s: float | None = None) -> R:
        with self._translated():
            response: R = self._start(method, request, timeout_s)
        return response


class AsyncClient(_Base):
    """`Client` for asyncio. Make it inside the loop that will use it."""

    _transport = grpc.aio

    async def infer(
        self, photo: bytes | FilePath, top_k: int = 5, *, audit: bool = False, timeout_s: float | None = None
    ) -> pb.InferResponse:
        return await self._call(self._stub.Infer, _infer_request(photo, top_k, audit), pb.InferResponse, timeout_s)

    async def feedback(
        self, ticket: str, label: str | None = None, *, class_index: int | None = None, correct: bool | None = None
    ) -> bool:
        request = _feedback_request(ticket, label, class_index, correct)
        return (await self._call(self._stub.Feedback, request, pb.FeedbackResponse)).counted

    async def describe(self) -> pb.DescribeResponse:
        return await self._call(self._stub.Describe, pb.DescribeRequest(), pb.DescribeResponse)

    async def status(self) -> pb.StatusResponse:
        return await self._call(self._stub.Status, pb.StatusRequest(), pb.StatusResponse)

    async def explain(self, ticket: str) -> pb.ExplainResponse:
        return await self._call(self._stub.Explain, pb.ExplainRequest(ticket=ticket), pb.ExplainResponse)

    async def wait_until_ready(self, timeout_s: float) -> None:
        with self._translated():
            request = pb.DescribeRequest()
            await self._stub.Describe(request, timeout=timeout_s, metadata=self._metadata, wait_for_ready=True)

    async def close(self) -> None:
        await self.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, method: Any, request: object, _returns: type[R], timeout_s: float | None = None) -> R:
        with self._translated():
            response: R = await self._start(method, request, timeout_s)
        return response
