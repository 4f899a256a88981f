"""The commands that show what a daemon knows."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from rich import box
from rich.table import Column, Table
from rich.text import Text

from edged.cli.options import Connection, Json, connected
from edged.console import out, printable
from edged.v1 import edged_pb2 as pb

_MODELS_PER_CELL = 3


def plain(message: Message) -> dict[str, Any]:
    """A message as JSON values, with 64-bit integers as numbers and not as protobuf's strings."""
    fields = MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
    for field in message.DESCRIPTOR.fields:
        if field.type in (FieldDescriptor.TYPE_INT64, FieldDescriptor.TYPE_UINT64):
            fields[field.name] = getattr(message, field.name)
        elif field.message_type and isinstance(fields.get(field.name), list):
            fields[field.name] = [plain(item) for item in getattr(message, field.name)]
    return fields


def scored(predictions: Any) -> str:
    return printable(", ".join(f"{prediction.label} {prediction.score:.0%}" for prediction in predictions))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _table(*headers: str) -> Table:
    return Table(
        *(Column(header, overflow="fold") for header in headers), box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False
    )


@connected
def status(connection: Connection, as_json: Json = False) -> None:
    """Show which models are trusted for which photos, and what that saves."""
    with connection.client() as client:
        found = client.status()
    if as_json:
        print(json.dumps(plain(found)))
        return
    right = f", {found.feedback_accuracy:.1%} of them answered right" if found.feedback_count else ""
    out.print(f"Policy {found.policy} on {found.device}. Feedback on {_count(found.feedback_count, 'photo')}{right}.")
    if found.request_count:
        out.print(
            f"{_count(found.request_count, 'photo')} since the start, "
            f"lately at {found.mean_models:.2f} models and {found.mean_cost_ms:.1f} ms each."
        )
        if (saving := found.ensemble_cost_ms / found.mean_cost_ms) > 1.1:
            out.print(f"A full ensemble takes {found.ensemble_cost_ms:.1f} ms, {saving:.1f} times that.")
    out.print("", _models(found))
    if found.cells:
        out.print("", _cells(found))
    for problem in found.problems:
        out.print(printable(f"problem: {problem}"), style="red", soft_wrap=True)


def _models(found: pb.StatusResponse) -> Table:
    table = _table("model", "precision", "ms", "MB", "runs", "state")
    for model in found.models:
        state = "benched" if model.benched else "loaded" if model.loaded else "on disk"
        numbers = f"{model.cost_ms:.1f}", f"{model.memory_bytes / 1e6:.0f}", f"{model.run_count:,}"
        table.add_row(Text(printable(model.name)), model.precision, *numbers, state)
    return table


def _cells(found: pb.StatusResponse) -> Table:
    table = _table("photos", "plan", "most accurate")
    for cell in found.cells:
        ranked = sorted(cell.accuracy.items(), key=lambda item: -item[1])[:_MODELS_PER_CELL]
        plan = "\n".join(f"{place}. {step}" for place, step in enumerate(cell.plan, 1))
        trusted = "\n".join(f"{accuracy:.0%} {name}" for name, accuracy in ranked)
        photos = f"{cell.name}\n{_count(round(cell.label_count), 'label')}"
        table.add_row(Text(photos), Text(printable(plan)), Text(printable(trusted)))
    return table


@connected
def explain(
    connection: Connection, ticket: Annotated[str, typer.Argument(help="From an answer.")], as_json: Json = False
) -> None:
    """Show an answer's cell, what each model said, and why the plan stopped or explored."""
    with connection.client() as client:
        found = client.explain(ticket)
    if as_json:
        print(json.dumps(plain(found)))
        return
    when = datetime.fromtimestamp(found.issued_unix_seconds, UTC)
    out.print(f"Answered {scored([found.answer])} at {when:%Y-%m-%d %H:%M:%S} UTC, under policy {found.policy}.")
    out.print(
        f"Cell: {found.cell} (resolution {found.resolution:.0f} px, "
        f"brightness {found.brightness:.2f}, contrast {found.contrast:.2f})."
    )
    table = _table("model", "stage", "said")
    for step in found.steps:
        table.add_row(Text(printable(step.model)), str(step.stage), Text(scored(step.predictions)))
    out.print(table)
    out.print(found.reason)


@connected
def describe(connection: Connection, as_json: Json = False) -> None:
    """Show the labels, the limits and the size worth uploading."""
    with connection.client() as client:
        found = client.describe()
    if as_json:
        print(json.dumps(plain(found)))
        return
    print(*(f"{index}\t{printable(label)}" for index, label in enumerate(found.labels)), sep="\n")
    out.print(
        f"edged {found.version} reads {', '.join(found.formats)}, up to {found.max_image_bytes:,} bytes and "
        f"{found.max_image_pixels:,} pixels. A shorter side of {found.upload_side} px is enough. "
        f"Tickets last {found.ticket_lifetime_seconds / 86400:g} days."
    )
