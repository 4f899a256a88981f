"""Tickets: an answer's trace, signed, so that any daemon with the key can explain it and take feedback on it."""

import base64
import hashlib
import hmac
import re
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, get_args

from edged.bandit.cells import Grid
from edged.bandit.terms import Context, PolicyName, Reason, Said, Trace
from edged.errors import UnknownTicketError

FORMAT = 1
MAX_TICKET_CHARS = 65_536
MAX_GRID_CELLS = 4096

_KEY_ID_BYTES, _TAG_BYTES = 3, 12
_POLICIES, _REASONS = get_args(PolicyName), tuple(Reason)
# Format, id length, issued, label set, policy, reason, grid, B, panel, classes, context, score, confidence, weight.
_HEAD = struct.Struct("<BBI6sBBBBBBB3f3e")
_STEP = struct.Struct("<6sBe")  # The model; the stage, tilts and classes in 4, 2 and 2 bits; and the vote.
_MAX_VOTE = 65_504  # The largest half-precision number.
_CLASS_BYTES, _TILT_SCALE = 3, 100
_TEXT = re.compile(r"t[A-Za-z0-9_-]+")


class Ticket(NamedTuple):
    """Packing rounds the trace's numbers, so learn from an unpacked ticket: that is what a log will replay."""

    id: bytes
    issued: int  # Seconds since the epoch.
    label_set: str  # 12 hex digits.
    trace: Trace


@lru_cache(16)
def key_id(key: bytes) -> bytes:
    return hashlib.sha256(b"edged key id" + key).digest()[:_KEY_ID_BYTES]


def seal(ticket: Ticket, key: bytes) -> str:
    signed = key_id(key) + pack(ticket)
    return _spell(signed + _tag(signed, key))


def unseal(text: str, keys: Mapping[bytes, bytes]) -> Ticket:
    """`keys` maps each `key_id` to its key."""
    if len(text) > MAX_TICKET_CHARS or not _TEXT.fullmatch(text) or len(text) % 4 == 2:
        raise _malformed()
    raw = base64.urlsafe_b64decode(text[1:] + "==")
    if len(raw) < _KEY_ID_BYTES + _HEAD.size + _TAG_BYTES or _spell(raw) != text:
        raise _malformed()
    signed, tag = raw[:-_TAG_BYTES], raw[-_TAG_BYTES:]
    key = keys.get(signed[:_KEY_ID_BYTES])
    if key is None:
        raise UnknownTicketError("the ticket has an unknown key: send it to the deployment that issued it")
    if not hmac.compare_digest(tag, _tag(signed, key)):
        raise UnknownTicketError("the ticket is forged, altered or cut short: send it exactly as Infer returned it")
    return unpack(signed[_KEY_ID_BYTES:])


def pack(ticket: Ticket) -> bytes:
    """The unsigned body."""
    trace = ticket.trace
    head = _HEAD.pack(
        FORMAT,
        len(ticket.id),
        ticket.issued,
        bytes.fromhex(ticket.label_set),
        _POLICIES.index(trace.policy),
        _REASONS.index(trace.reason),
        *trace.grid,
        trace.ensemble_size,
        trace.panel,
        trace.classes,
        *trace.context,
        trace.score,
        trace.confidence,
        trace.weight,
    )
    parts = [head, ticket.id, trace.answer.to_bytes(_CLASS_BYTES)]
    for model, stage, classes, probabilities, vote, tilts in trace.said:
        parts.append(
            _STEP.pack(bytes.fromhex(model), stage << 4 | len(tilts) << 2 | len(classes), min(vote, _MAX_VOTE))
        )
        parts += [index.to_bytes(_CLASS_BYTES) for index in classes]
        parts.append(
            struct.pack(f"<{len(classes)}e{len(tilts)}b", *probabilities, *(round(t * _TILT_SCALE) for t in tilts))
        )
    return b"".join(parts)


def unpack(body: bytes) -> Ticket:
    if body and body[0] > FORMAT:
        raise UnknownTicketError(f"the ticket has format {body[0]}, and this edged reads {FORMAT}: upgrade edged")
    try:
        version, id_bytes, issued, label_set, policy, reason, features, side, size, panel, classes, *numbers = (
            _HEAD.unpack_from(body)
        )
        start = _HEAD.size + id_bytes
        answer = int.from_bytes(body[start : start + _CLASS_BYTES])
        said = _unpack_said(body, start + _CLASS_BYTES)
        context, (score, confidence, weight) = Context(*numbers[:3]), numbers[3:]
        grid = Grid(features, side)
        name, why = _POLICIES[policy], _REASONS[reason]
        trace = Trace(context, name, grid, why, answer, score, confidence, weight, said, size, panel, classes)
    except (struct.error, IndexError):
        raise _malformed() from None
    shares = [score, confidence, *(share for step in said for share in step.probabilities)]
    if not (
        version == FORMAT
        and 1 <= features <= 3
        and 1 <= grid.cells <= MAX_GRID_CELLS
        and all(0 <= number < 1e9 for number in numbers)
        and all(0 <= share <= 1.01 for share in shares)
        and all(len(step.classes) >= 2 and 0 <= step.weight <= _MAX_VOTE for step in said)
        and all(len(step.tilts) in (0, len(step.classes)) for step in said)
        and size >= 1
        and 0 < len(said) == len({step[:2] for step in said})
    ):
        raise _malformed()
    return Ticket(body[_HEAD.size : start], issued, label_set.hex(), trace)


def _unpack_said(body: bytes, start: int) -> tuple[Said, ...]:
    said = []
    while start < len(body):
        model, shape, vote = _STEP.unpack_from(body, start)
        stage, tilted, count = shape >> 4, shape >> 2 & 3, shape & 3
        first, end = start + _STEP.size, start + _STEP.size + count * _CLASS_BYTES
        classes = tuple(int.from_bytes(body[at : at + _CLASS_BYTES]) for at in range(first, end, _CLASS_BYTES))
        numbers = struct.unpack_from(f"<{count}e{tilted}b", body, end)
        tilts = tuple(tilt / _TILT_SCALE for tilt in numbers[count:])
        said.append(Said(model.hex(), stage, classes, numbers[:count], vote, tilts))
        start = end + 2 * count + tilted
    return tuple(said)


def _tag(signed: bytes, key: bytes) -> bytes:
    return hashlib.blake2s(signed, key=key, digest_size=_TAG_BYTES).digest()


def _spell(raw: bytes) -> str:
    return "t" + base64.urlsafe_b64encode(raw).decode().rstrip("=")


def _malformed() -> UnknownTicketError:
    return UnknownTicketError("the ticket is malformed: send the whole of it, exactly as Infer returned it")
