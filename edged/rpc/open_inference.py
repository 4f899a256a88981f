"""The Open Inference Protocol (KServe v2): the whole pool as one model, for Triton's clients and tools."""

import struct
from importlib.metadata import version

from edged.engine import Answer
from edged.errors import InvalidInputError
from edged.rpc.front import Call, Front, Handler
from edged.rpc.tensors import only_element, pack_bytes
from edged.v1 import open_inference_pb2 as pb

NAME = "inference.GRPCInferenceService"
MODEL, _VERSION, _INPUT = "edged", "1", "image"

_OUTPUTS = {"label": "BYTES", "class_index": "INT32", "score": "FP32", "ticket": "BYTES", "models": "BYTES"}


class OpenInferenceService:
    def __init__(self, front: Front) -> None:
        self._front = front
        self._version = version("edged")

    def methods(self) -> dict[str, Handler]:
        queries = {
            "ServerLive": _server_ready,
            "ServerReady": _server_ready,
            "ServerMetadata": self._server_metadata,
            "ModelReady": _model_ready,
            "ModelMetadata": _model_metadata,
            "ModelConfig": _model_config,
        }
        methods = {name: self._front.method(pb.ModelQuery, respond, None) for name, respond in queries.items()}
        return methods | {"ModelInfer": self._front.method(pb.ModelInferRequest, self._infer, "infer", photo=True)}

    async def _server_metadata(self, _query: pb.ModelQuery, _: Call) -> pb.ServerMetadataResponse:
        return pb.ServerMetadataResponse(name="edged", version=self._version)

    async def _infer(self, request: pb.ModelInferRequest, call: Call) -> pb.ModelInferResponse:
        _check_model(request.model_name, request.model_version)
        wanted = _wanted(request)
        answer, _ = await self._front.infer(call, _photo(request), _top_k(request))
        response = pb.ModelInferResponse(model_name=MODEL, model_version=_VERSION, id=request.id)
        tensors = _tensors(answer)
        for name in wanted:
            length, raw = tensors[name]
            response.outputs.add(name=name, datatype=_OUTPUTS[name], shape=[length])
            response.raw_output_contents.append(raw)  # tritonclient cannot read typed contents.
        return response


async def _server_ready(_query: pb.ModelQuery, _: Call) -> pb.Readiness:
    """The port answers only once the models are warm."""
    return pb.Readiness(ready=True)


async def _model_ready(query: pb.ModelQuery, _: Call) -> pb.Readiness:
    return pb.Readiness(ready=_is_served(query.name, query.version))


async def _model_metadata(query: pb.ModelQuery, _: Call) -> pb.ModelMetadataResponse:
    _check_model(query.name, query.version)
    metadata = pb.ModelMetadataResponse(name=MODEL, versions=[_VERSION], platform="edged")
    metadata.inputs.add(name=_INPUT, datatype="BYTES", shape=[1])
    for name, datatype in _OUTPUTS.items():
        metadata.outputs.add(name=name, datatype=datatype, shape=[1 if name == "ticket" else -1])
    return metadata


async def _model_config(query: pb.ModelQuery, _: Call) -> pb.ModelConfigResponse:
    _check_model(query.name, query.version)
    return pb.ModelConfigResponse(config=pb.ModelConfigResponse.Config(name=MODEL))


def _is_served(name: str, model_version: str) -> bool:
    return name == MODEL and model_version in ("", _VERSION)


def _check_model(name: str, model_version: str) -> None:
    if not _is_served(name, model_version):
        asked = repr(name[:80]) + (f", version {model_version[:80]!r}" if model_version else "")
        raise InvalidInputError(f"there is no model {asked}: the pool is served as {MODEL!r}, version {_VERSION!r}")


def _photo(request: pb.ModelInferRequest) -> bytes:
    given = [(tensor.name[:80], tensor.datatype[:80], tensor.shape[:8]) for tensor in request.inputs[:4]]
    if given not in ([(_INPUT, "BYTES", [1])], [(_INPUT, "BYTES", [1, 1])]):
        raise InvalidInputError(f"send one encoded photo, as the BYTES input {_INPUT!r} of shape [1], not {given}")
    raw, typed = request.raw_input_contents, request.inputs[0].contents.bytes_contents
    if (count := len(raw) + len(typed)) != 1:
        raise InvalidInputError(f"send one photo, in raw_input_contents or bytes_contents, not {count}")
    return only_element(raw[0]) if raw else typed[0]


def _top_k(request: pb.ModelInferRequest) -> int:
    if "top_k" not in request.parameters:
        return 0
    parameter = request.parameters["top_k"]
    if parameter.WhichOneof("parameter_choice") not in ("int64_param", "uint64_param") or parameter.int64_param < 0:
        raise InvalidInputError(f"top_k must be a whole number from 0, not {str(parameter).strip()[:80]}")
    return parameter.int64_param or parameter.uint64_param


def _wanted(request: pb.ModelInferRequest) -> list[str]:
    if len(request.outputs) > len(_OUTPUTS):
        raise InvalidInputError(f"the request names {len(request.outputs):,} outputs, and there are {len(_OUTPUTS)}")
    for output in request.outputs:
        if output.name not in _OUTPUTS:
            raise InvalidInputError(f"there is no output {output.name[:80]!r}: choose from {', '.join(_OUTPUTS)}")
        if "classification" in output.parameters:
            raise InvalidInputError("class_count is not supported: read `label` and `score`, and set `top_k`")
    return [output.name for output in request.outputs] or list(_OUTPUTS)


def _tensors(answer: Answer) -> dict[str, tuple[int, bytes]]:
    """Each output's length and raw contents."""
    labels, indices, scores = zip(*answer.predictions, strict=True)
    count = len(labels)
    return {
        "label": (count, pack_bytes(map(str.encode, labels))),
        "class_index": (count, struct.pack(f"<{count}i", *indices)),
        "score": (count, struct.pack(f"<{count}f", *scores)),
        "ticket": (1, pack_bytes([answer.ticket.encode()])),
        "models": (len(answer.models), pack_bytes(map(str.encode, answer.models))),
    }
