import re

import numpy as np
import pytest
from bandit.worlds import Driver, world
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.bandit import Counters, Ticket, Verdict, key_id, lessons, pack, seal, unpack, unseal
from edged.errors import UnknownTicketError

KEY = bytes(range(32))
KEYS = {key_id(KEY): KEY}
SERVED = Driver(world([2, 3, 3], [1, 2, 3], stage=np.array([0, 0, 1]))).serve(400, label_rate=1)
TICKETS = [Ticket(b"twelve bytes", 1_800_000_000, "0123456789ab", trace) for trace, *_ in SERVED]
AUDIT = next(ticket for ticket in reversed(TICKETS) if ticket.trace.weight)


def learned(traces):
    counters = Counters(lambda: 0)
    for trace in traces:
        counters.add(lessons(trace, Verdict(trace.said[-1].classes[0])))
    return counters


def test_a_ticket_is_short_and_safe_to_paste():
    for ticket in TICKETS:
        text = seal(ticket, KEY)
        assert re.fullmatch(r"t[\w-]+", text, re.ASCII)
        assert len(text) <= 92 + 36 * len(ticket.trace.said)


def test_a_ticket_teaches_what_its_answer_would_have():
    direct = learned(ticket.trace for ticket in TICKETS)
    carried = learned(unseal(seal(ticket, KEY), KEYS).trace for ticket in TICKETS)
    assert direct.tables() == carried.tables()
    for table in direct.tables():
        assert abs(carried.read(table) - direct.read(table)).sum() < 0.05 * abs(direct.read(table)).sum()


def test_any_change_to_a_ticket_is_refused():
    text = seal(AUDIT, KEY)
    for at, letter in enumerate(text):
        for changed in (text[:at], text[:at] + ("B" if letter == "A" else "A") + text[at + 1 :]):
            with pytest.raises(UnknownTicketError):
                unseal(changed, KEYS)


def test_the_message_tells_an_unknown_key_from_a_forgery():
    with pytest.raises(UnknownTicketError, match="unknown key"):
        unseal(seal(AUDIT, b"another key"), KEYS)
    with pytest.raises(UnknownTicketError, match="forged"):
        unseal(seal(AUDIT, KEY), {key_id(KEY): b"another key"})


@settings(max_examples=500)
@given(st.dictionaries(st.integers(0, len(pack(AUDIT)) - 1), st.integers(0, 255), max_size=3), st.booleans())
def test_a_damaged_log_entry_is_refused_or_learned_without_harm(changes, thumb):
    body = bytes(changes.get(at, byte) for at, byte in enumerate(pack(AUDIT)))
    try:
        trace = unpack(body).trace
    except UnknownTicketError:
        return
    counters = Counters(lambda: 0)
    counters.add(lessons(trace, Verdict(correct=False) if thumb else Verdict(1)))
    assert all(np.isfinite(counters.read(table)).all() for table in counters.tables())
