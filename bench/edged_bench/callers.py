"""How the load generator reaches a server: bytes in, bytes out, and a failure as its status code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import grpc

from edged.client import Access
from edged.v1 import edged_pb2 as pb
from edged_bench.load import CallError

INFER = "/edged.v1.EdgedService/Infer"

_OPTIONS = [
    ("grpc.enable_retries", 0),  # A retry would hide a failure. Without these three, a call takes a fifth less CPU.
    ("grpc.enable_channelz", 0),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_http_proxy", 0),
]


def infer_requests(photos: Sequence[bytes]) -> list[bytes]:
    return [pb.InferRequest(image=photo).SerializeToString() for photo in photos]


@contextmanager
def grpc_caller(
    target: str, method: str, requests: Sequence[bytes], timeout_s: float, access: Access | None = None
) -> Iterator[Callable[[int], bytes]]:
    """A function that sends the numbered request, going round them again as the numbers grow."""
    access = access or Access()
    credentials, metadata = access.credentials(), access.metadata() or None
    channel = (
        grpc.secure_channel(target, credentials, _OPTIONS) if credentials else grpc.insecure_channel(target, _OPTIONS)
    )
    stub: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)

    def send(number: int) -> bytes:
        try:
            return stub(requests[number % len(requests)], timeout_s, metadata)
        except grpc.RpcError as error:
            raise CallError(error.code().name) from None

    with channel:
        yield send
