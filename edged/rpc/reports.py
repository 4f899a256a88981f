"""The daemon's accounts of itself, as the messages of Describe, Status and Explain."""

from importlib.metadata import version

from edged.config import Settings
from edged.engine import Engine
from edged.imaging.decoding import FORMATS
from edged.logs import Problems
from edged.metrics import Metrics
from edged.models.model import Runtime
from edged.state.ledger import FEEDBACK
from edged.v1 import edged_pb2 as pb


class Reports:
    """Any thread may call it."""

    def __init__(self, settings: Settings, engine: Engine, runtime: Runtime, metrics: Metrics, problems: Problems):
        self._settings, self._engine, self._runtime = settings, engine, runtime
        self._metrics, self._problems = metrics, problems
        self._version = version("edged")

    def describe(self) -> pb.DescribeResponse:
        lineup = self._engine.lineup
        return pb.DescribeResponse(
            labels=lineup.labels.names,
            upload_side=lineup.side,
            max_image_bytes=self._settings.max_image_bytes,
            max_image_pixels=self._settings.max_image_pixels,
            formats=FORMATS,
            ticket_lifetime_seconds=round(self._engine.state.retention.ticket_s),
            version=self._version,
        )

    def status(self) -> pb.StatusResponse:
        lineup, settings, cuda = self._engine.lineup, self._settings, self._runtime.cache.cuda
        report = lineup.bandit.report()
        tickets, right = self._engine.state.counters.read(FEEDBACK).tolist()
        mean_cost_ms, mean_models = self._metrics.recent_means()
        status = pb.StatusResponse(
            policy=settings.policy,
            device="cuda" if cuda else "cpu",
            feedback_count=max(round(tickets), 0),
            feedback_accuracy=right / tickets if tickets > 0 else None,
            request_count=self._metrics.answers,
            mean_cost_ms=mean_cost_ms,
            mean_models=mean_models,
            problems=self._problems.current(),
        )
        for member in lineup.members:
            card, model = member.card, member.model
            status.models.add(
                name=member.name,
                id=card.id,
                precision=card.cuda_precision if cuda and card.stages[0].cuda_graph else card.precision,
                stages=len(card.stages),
                cost_ms=sum(model.costs_ms),
                memory_bytes=model.size_bytes,
                loaded=self._runtime.residency.holds(card.id),
                benched=card.id in report.benched,
                run_count=model.runs[0],
            )
        share = 1 if settings.policy == "all" else min(settings.ensemble_size / len(status.models), 1)
        status.ensemble_cost_ms = share * sum(model.cost_ms for model in status.models)
        names = {model.id: model.name for model in status.models}
        for cell in report.cells:
            accuracy = {names[model]: value for model, value in cell.accuracy.items() if value is not None}
            plan = map(lineup.step_name, cell.plan)
            status.cells.add(name=cell.name, label_count=cell.labels, plan=plan, accuracy=accuracy)
        return status

    def explain(self, text: str) -> pb.ExplainResponse:
        ticket, labels = self._engine.state.read_ticket(text)
        trace = ticket.trace
        names = {member.card.id: member.name for member in self._engine.lineup.members}

        def prediction(index: int, score: float) -> pb.Prediction:
            return pb.Prediction(label=labels.names[index], class_index=index, score=score)

        explanation = pb.ExplainResponse(
            issued_unix_seconds=ticket.issued,
            policy=trace.policy,
            cell=trace.cell,
            reason=trace.reason.value,
            answer=prediction(trace.answer, trace.score),
            **trace.context._asdict(),
        )
        for said in trace.said:
            predictions = map(prediction, said.classes, said.probabilities)
            explanation.steps.add(model=names.get(said.model, said.model), stage=said.stage, predictions=predictions)
        return explanation
