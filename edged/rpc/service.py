"""EdgedService: each method, and the right that it needs."""

import asyncio

from edged.engine import Engine
from edged.errors import InvalidInputError
from edged.rpc.front import Call, Front, Handler
from edged.rpc.group_commit import GroupCommit
from edged.rpc.reports import Reports
from edged.v1 import edged_pb2 as pb

NAME = pb.DESCRIPTOR.services_by_name["EdgedService"].full_name


class EdgedService:
    def __init__(self, front: Front, engine: Engine, commits: GroupCommit, reports: Reports) -> None:
        self._front, self._engine, self._commits, self._reports = front, engine, commits, reports

    def methods(self) -> dict[str, Handler]:
        method = self._front.method
        return {
            "Infer": method(pb.InferRequest, self._infer, "infer", photo=True),
            "Feedback": method(pb.FeedbackRequest, self._feedback, "feedback"),
            "Describe": method(pb.DescribeRequest, self._describe, None),
            "Status": method(pb.StatusRequest, self._status, "admin"),
            "Explain": method(pb.ExplainRequest, self._explain, "admin"),
        }

    async def _infer(self, request: pb.InferRequest, call: Call) -> pb.InferResponse:
        if request.audit:
            self._front.demand(call, "admin")
        answer, queue_ms = await self._front.infer(call, request.image, request.top_k, request.audit)
        response = pb.InferResponse(ticket=answer.ticket, models=answer.models)
        for label, index, score in answer.predictions:
            response.predictions.add(label=label, class_index=index, score=score)
        timing = response.timing
        timing.queue_ms, timing.decode_ms = queue_ms, answer.decode_ms
        timing.models_ms, timing.policy_ms = answer.models_ms, answer.policy_ms
        return response

    async def _feedback(self, request: pb.FeedbackRequest, _: Call) -> pb.FeedbackResponse:
        field = request.WhichOneof("verdict")
        if field is None:
            raise InvalidInputError("the feedback is empty: set one of label, class_index and correct")
        await self._engine.state.expect(request.ticket)
        feedback = self._engine.read_feedback(request.ticket, getattr(request, field))
        return pb.FeedbackResponse(counted=await self._commits.submit(feedback))

    async def _describe(self, _request: pb.DescribeRequest, _: Call) -> pb.DescribeResponse:
        return self._reports.describe()

    async def _status(self, _request: pb.StatusRequest, _: Call) -> pb.StatusResponse:
        return await asyncio.to_thread(self._reports.status)

    async def _explain(self, request: pb.ExplainRequest, _: Call) -> pb.ExplainResponse:
        await self._engine.state.expect(request.ticket)
        return self._reports.explain(request.ticket)
