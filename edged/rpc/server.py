"""The gRPC server: its port, its options, health and reflection."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from edged.codes import code_of
from edged.config import Address
from edged.errors import EdgedError, UnavailableError
from edged.rpc.access import ApiKeys, Certificates
from edged.rpc.front import Call, Handler

_WINDOW_BYTES = 1 << 19
_ENVELOPE_BYTES = 1_000_000  # A photo just over its limit gets edged's own refusal, and one far over gets gRPC's.


class Server:
    def __init__(self, max_image_bytes: int) -> None:
        self._server = grpc.aio.server(
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", max_image_bytes + _ENVELOPE_BYTES),
                # A fixed window: a shrunk photo arrives in one round trip, and a call not yet read holds no more.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.http2.lookahead_bytes", _WINDOW_BYTES),
                ("grpc.http2.max_frame_size", _WINDOW_BYTES),
                ("grpc.enable_channelz", 0),
                # Accept a phone's pings every 10 s, with slack, and find the phones that have vanished.
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
                ("grpc.keepalive_time_ms", 300_000),
                ("grpc.max_connection_idle_ms", 1_800_000),
            ]
        )

    def bind(self, address: Address, certificates: Certificates | None) -> Address:
        try:
            if certificates:
                port = self._server.add_secure_port(str(address), certificates.credentials())
            else:
                port = self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise UnavailableError(
                f"cannot listen on {address}: it is in use, or not open to this user. Choose another --listen"
            ) from None
        return address._replace(port=port)

    @asynccontextmanager
    async def serving(
        self, services: Mapping[str, dict[str, Handler]], listed: list[str], keys: ApiKeys | None, drain_s: float
    ) -> AsyncIterator[None]:
        """Serve `services`, of which reflection shows those `listed`. Leaving drains the calls in flight."""
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*item) for item in services.items()]
        )
        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, self._server)
        for name in services:
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        names = [*listed, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(_Reflection(names, keys), self._server)
        await self._server.start()
        try:
            yield
        finally:
            await checks.enter_graceful_shutdown()
            await self._server.stop(drain_s)


class _Reflection(reflection.aio.ReflectionServicer):  # type: ignore[misc]
    """Takes any valid key. Health alone needs none, since probes cannot send one."""

    def __init__(self, names: list[str], keys: ApiKeys | None) -> None:
        super().__init__(names)
        self._keys = keys

    async def ServerReflectionInfo(self, requests: Any, call: Call) -> AsyncIterator[Any]:
        try:
            if self._keys:
                self._keys.demand(call.invocation_metadata(), None)
        except EdgedError as error:
            await call.abort(code_of(error), str(error))
        async for response in super().ServerReflectionInfo(requests, call):
            yield response
