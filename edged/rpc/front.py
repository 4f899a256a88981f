"""What every service's methods share: rights, admission, deadlines, and errors as status codes."""

import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from edged.codes import code_of
from edged.engine import Answer, Request
from edged.errors import EdgedError, InvalidInputError
from edged.logs import log
from edged.metrics import Metrics
from edged.rpc.access import ApiKeys, Right
from edged.rpc.admission import Admission
from edged.rpc.uploads import Uploads

Call = grpc.aio.ServicerContext[Any, Any]
Handler = Any  # grpc.RpcMethodHandler
M = TypeVar("M", bound=Message)

_MAX_PLAIN_BYTES = 100_000  # For a request with no photo in it.
_REPLY_S = 0.002  # Kept back from a deadline, for the answer to travel.


class Front:
    def __init__(
        self, uploads: Uploads, admission: Admission, metrics: Metrics, keys: ApiKeys | None, max_image_bytes: int
    ) -> None:
        self._uploads, self._admission, self._metrics, self._keys = uploads, admission, metrics, keys
        self._max_image_bytes = max_image_bytes

    def method(
        self, kind: type[M], respond: Callable[[M, Call], Awaitable[Message]], right: Right | None, photo: bool = False
    ) -> Handler:
        """A unary method that takes `kind`. A `right` of None takes any valid key.

        It is registered as client-streaming, which is the same on the wire, so that the key and the queue are checked
        before the request's bytes are read.
        """

        async def handle(_: object, call: Call) -> bytes:
            try:
                self.demand(call, right)
                response = await respond(await self._read(kind, call, photo), call)
                return response.SerializeToString()
            except EdgedError as error:
                code, message = code_of(error), str(error)[:1000]
                error.__traceback__ = error.__context__ = None  # Their frames hold the photo, in a cycle.
            except Exception:
                log("internal error", logging.ERROR, exc_info=True)
                code, message = grpc.StatusCode.INTERNAL, "the daemon has a bug: its log has the traceback"
            self._metrics.refused(code.name)
            await call.abort(code, message)

        return grpc.stream_unary_rpc_method_handler(handle)

    def demand(self, call: Call, right: Right | None) -> None:
        if self._keys:
            self._keys.demand(call.invocation_metadata(), right)

    async def infer(self, call: Call, image: bytes, top_k: int, audit: bool = False) -> tuple[Answer, float]:
        """The answer, and the milliseconds that it waited."""
        if len(image) > self._max_image_bytes:
            raise InvalidInputError(f"the image has {len(image):,} bytes, over the limit of {self._max_image_bytes:,}")
        deadline = time.monotonic() + _remaining_s(call) - _REPLY_S
        answer, queue_ms = await self._admission.submit(Request(image, top_k or 5, audit, deadline))
        self._metrics.answered(answer, queue_ms)
        return answer, queue_ms

    async def _read(self, kind: type[M], call: Call, photo: bool) -> M:
        if photo:
            self._admission.check_room(_remaining_s(call))
            body = await self._uploads.receive(call.read)
        else:
            body = await call.read()
        if not isinstance(body, bytes):
            raise InvalidInputError(f"no whole {kind.__name__} arrived")
        if not photo and len(body) > _MAX_PLAIN_BYTES:
            raise InvalidInputError(f"the request has {len(body):,} bytes, over the limit of {_MAX_PLAIN_BYTES:,}")
        try:
            return kind.FromString(body)
        except DecodeError:
            raise InvalidInputError(f"the request is not a valid {kind.__name__}") from None


def _remaining_s(call: Call) -> float:
    remaining: float | None = call.time_remaining()
    return math.inf if remaining is None else remaining
