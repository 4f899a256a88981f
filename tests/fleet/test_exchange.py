"""Replicas in this process and a real store, with every exchange made by hand."""

import itertools
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from edged.bandit import Bandit, Context, Counters, Increment, PolicySettings, Step, Ticket, Verdict, seal
from edged.bandit.counters import Table
from edged.errors import EdgedError, UnknownTicketError
from edged.fleet.replica import open_replica
from edged.fleet.scripts import CLAIMS, FLEET, KNOWN, LOG
from edged.fleet.store import Store
from edged.labels import LabelSet
from edged.state.folder import StateFolder
from edged.state.ledger import FEEDBACK
from edged.state.mirror import PAGE
from edged.state.store import Retention, open_state

NOW, DAY = 1_800_000_000, 86400
LABELS = LabelSet(["red", "green", "blue"])
SEEN = Table("seen", (1,))  # Stands for whatever a policy learns with no label.
UP, DOWN, RED, GREEN = Verdict(correct=True), Verdict(correct=False), Verdict(0), Verdict(1)


def audited_trace():
    steps, rng = [Step(f"{model:012x}") for model in range(3)], np.random.default_rng(0)
    costs_ms, clock = np.arange(1.0, 4.0).copy, lambda: NOW
    bandit = Bandit(steps, 3, PolicySettings(), Counters(clock), costs_ms=costs_ms, clock=clock, rng=rng)
    plan = bandit.plan(Context(100, 0.5, 0.2), audit=True)
    while (step := plan.next()) is not None:
        plan.tell(np.array([[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.3, 0.6, 0.1]], np.float32)[step])
    return plan.finish().trace


TRACE = audited_trace()


def ticket(number, issued=NOW):
    return Ticket(number.to_bytes(12), issued, LABELS.id, TRACE)


def tell(state, numbers, verdict=RED, issued=NOW):
    return state.record([(ticket(number, issued), verdict) for number in numbers])


def count(state):
    return state.counters.read(FEEDBACK)[0]


def see(state, photos):
    state.counters.add([Increment(SEEN, 0, float(photos))])


def settle(*replicas):
    for replica in replicas * 2:
        replica.exchange()


class Fleet(ExitStack):
    def __init__(self, url, folder):
        super().__init__()
        self.now, self.retention = NOW, Retention()
        self._url, self._open = url, {}
        self.folders = (StateFolder(Path(folder, str(number))) for number in itertools.count())

    def start(self, folder=None, join=True):
        stack = self.enter_context(ExitStack())
        opening = open_replica(Store(self._url), folder or next(self.folders), self.retention, lambda: self.now)
        replica = stack.enter_context(opening)
        self._open[replica] = stack
        replica.serve_labels(LABELS)
        if join:
            replica.exchange()
        return replica

    def kill(self, replica):
        self._open.pop(replica).close()
        return replica.folder

    def alone(self, folder=None):
        return open_state(folder or next(self.folders), self.retention, lambda: self.now)


@pytest.fixture
def fleet(store, tmp_path):
    with Fleet(store.url, tmp_path) as fleet:
        yield fleet


def test_a_repeat_sent_to_another_replica_does_not_count(fleet):
    a, b = fleet.start(), fleet.start()
    assert tell(a, [1], GREEN) == [True]
    assert tell(b, [1, 2], RED) == [False, True]
    settle(a, b)
    assert a.counters.read(FEEDBACK).tolist() == b.counters.read(FEEDBACK).tolist() == [2, 1]


def test_a_label_replaces_a_thumb_that_another_replica_took(fleet):
    a, b, c = fleet.start(), fleet.start(), fleet.start()
    assert tell(a, [1], UP) + tell(b, [1], GREEN) + tell(c, [1], DOWN) + tell(a, [1], RED) == [True, True, False, False]
    settle(a, b, c)
    assert [replica.counters.read(FEEDBACK).tolist() for replica in (a, b, c)] == [[1, 0]] * 3


def test_a_repeat_is_told_while_the_store_is_down(fleet, store):
    a, b = fleet.start(), fleet.start()
    tell(a, [1])
    b.exchange()
    store.process.kill()
    assert tell(b, [1, 2]) == [False, True]


def test_labels_wait_for_a_store_that_is_full(fleet, store):
    a, b = fleet.start(), fleet.start()
    store.client.config_set("maxmemory", 1)
    assert tell(a, [1]) == [True]
    with pytest.raises(EdgedError, match="maxmemory"):
        a.exchange()
    store.client.config_set("maxmemory", 0)
    settle(a, b)
    assert count(a) == count(b) == 1


def test_a_new_replica_starts_with_what_the_others_know(fleet):
    old = fleet.start()
    see(old, 7)
    tell(old, range(2 * PAGE + 1))
    old.exchange()
    new = fleet.start()
    assert (count(new), new.counters.read(SEEN)) == (2 * PAGE + 1, 7)
    assert new.read_ticket(seal(ticket(1), old.signing_key))[1].names == LABELS.names


def test_one_replica_refills_the_store_with_what_the_dead_knew(fleet, store):
    dead, survivor = fleet.start(), fleet.start()
    see(dead, 7)
    tell(dead, range(PAGE + 1))
    settle(dead, survivor)
    fleet.kill(dead)
    store.client.flushall()
    first = fleet.start()  # It finds the store empty, and must not make the survivor forget.
    settle(survivor, first)
    assert (count(first), first.counters.read(SEEN)) == (PAGE + 1, 7)
    assert not any(tell(first, range(PAGE + 1)))


def test_what_was_learned_with_no_label_survives_an_empty_store(fleet, store):
    a, b = fleet.start(), fleet.start()
    see(a, 3), see(b, 4)
    settle(a, b)
    store.client.flushall()
    new = fleet.start()
    settle(a, b, new)
    assert [replica.counters.read(SEEN) for replica in (a, b, new)] == [7, 7, 7]


def test_replicas_started_from_one_backup_count_it_once(fleet):
    with fleet.alone() as single:
        see(single, 5)
        tell(single, range(4))
        single.save()
    copies = list(itertools.islice(fleet.folders, 3))
    for copy in copies:
        single.folder.back_up(copy.path)
    replicas = [fleet.start(copy) for copy in copies]
    for number, replica in enumerate(replicas):
        tell(replica, [10 + number])
    settle(*replicas)
    assert [(count(replica), replica.counters.read(SEEN)) for replica in replicas] == [(7, 5)] * 3


def test_a_replica_can_leave_the_fleet_and_come_back(fleet):
    a, b = fleet.start(), fleet.start()
    tell(b, [1])
    settle(a, b)
    with fleet.alone(fleet.kill(a)) as single:
        assert tell(single, [1, 2]) == [False, True]
    settle(fleet.start(single.folder), b)
    assert count(b) == 2


def test_the_store_does_not_grow_as_replicas_come_and_go(fleet, store):
    sizes = []
    for _ in range(6):
        replica = fleet.start()
        see(replica, 1)
        replica.exchange()
        fleet.kill(replica)
        sizes.append((store.client.hlen(KNOWN), store.client.dbsize(), store.client.hlen(FLEET)))
    assert len(set(sizes)) == 1
    assert fleet.start().counters.read(SEEN) == 6


@pytest.mark.parametrize("retention", [Retention(ticket_s=DAY), Retention(max_feedback=2)])
def test_old_feedback_leaves_the_store_and_still_counts_once(fleet, store, retention):
    fleet.retention = retention
    a, b = fleet.start(), fleet.start()
    tell(a, range(20))
    settle(a, b)
    fleet.now += 2 * DAY
    tell(a, [20, 21], issued=fleet.now)
    a.save()
    settle(a, b)
    assert store.client.xlen(LOG) == store.client.hlen(CLAIMS) == 2
    with pytest.raises(UnknownTicketError, match="expired"):
        fleet.start().read_ticket(seal(ticket(0), a.signing_key))
    store.client.flushall()
    new = fleet.start()
    settle(b, a, new)  # `b` has pruned nothing yet.
    assert [count(replica) for replica in (a, b, new)] == [22] * 3


def test_only_the_tables_that_changed_travel(fleet, store):
    a, b = fleet.start(), fleet.start()
    large = Table("large", (100_000,))
    a.counters.add([Increment(large, ..., np.random.default_rng(0).random(large.shape))])
    settle(a, b)
    before = store.usage()
    see(a, 1)
    settle(a, b)
    assert b.counters.read(SEEN) == 1
    assert np.array_equal(a.counters.read(large), b.counters.read(large))
    assert all(store.usage()[way] - before[way] < 50_000 for way in ("bytes_in", "bytes_out"))


def test_a_replica_in_a_large_fleet_exchanges_less_often(fleet, store):
    replica = fleet.start()
    visits = store.client.hincrby(FLEET, "visits", 300)
    for _ in range(3):
        replica.exchange_if_due()
    assert int(store.client.hget(FLEET, "visits")) == visits + 1


def test_replicas_that_write_at_once_both_get_in(fleet, monkeypatch):
    a, b = fleet.start(), fleet.start()
    see(a, 1), see(b, 2), tell(a, [1]), tell(b, [2])
    publish = Store.publish

    def be_overtaken(*arguments):
        monkeypatch.undo()
        b.exchange()
        return publish(*arguments)

    monkeypatch.setattr(Store, "publish", be_overtaken)
    a.exchange()
    assert (count(a), a.counters.read(SEEN)) == (2, 3)


@pytest.mark.parametrize("calls", range(7))
@pytest.mark.parametrize("fault", ["emptied", "reply lost"])
def test_a_fault_at_any_point_of_an_exchange_changes_no_count(fleet, store, monkeypatch, calls, fault):
    a, b = fleet.start(), fleet.start()
    tell(a, [1]), tell(b, [2], UP)
    settle(a, b)
    tell(b, [3])
    a.reachable = False
    tell(a, [2, 3, 4])
    call, made = Store._call, itertools.count()

    def faulty(*arguments):
        reply = call(*arguments)
        if next(made) == calls:
            monkeypatch.undo()
            if fault == "reply lost":
                raise ConnectionError
            store.client.flushall()
            b.exchange()
        return reply

    monkeypatch.setattr(Store, "_call", faulty)
    with suppress(ConnectionError):
        settle(a)
    assert next(made) > calls
    a.save()
    a = fleet.start(fleet.kill(a))
    settle(a, b)
    assert count(a) == count(b) == 4


@pytest.mark.parametrize(("field", "message"), [("#parcel", "damaged"), ("format", "upgrade edged")])
def test_a_store_that_cannot_be_read_is_reported_and_left_alone(fleet, store, field, message):
    tell(fleet.start(), [1])
    store.client.hset(FLEET, field, b"2")
    with pytest.raises(EdgedError, match=message):
        fleet.start()
    assert store.client.hget(FLEET, field) == b"2"


REPLICA = st.integers(0, 2)
EVENTS = st.one_of(
    *[st.tuples(st.sampled_from(["label", "thumb"]), REPLICA, st.integers(0, 5))] * 2,
    st.tuples(st.sampled_from(["exchange", "cut off", "save", "restart", "clone", "replace"]), REPLICA, st.none()),
    st.tuples(st.just("exchange"), REPLICA, st.none()),
    st.tuples(st.sampled_from(["empty", "snapshot", "roll back"]), st.just(0), st.none()),
    st.tuples(st.just("evict"), st.just(0), st.sampled_from([FLEET, LOG, CLAIMS, KNOWN])),
)


@settings(max_examples=40, phases=[Phase.generate])  # Shrinking takes minutes.
@given(events=st.lists(EVENTS, min_size=15, max_size=40))
def test_after_any_history_every_replica_equals_one_daemon_that_heard_it_all(store, events):
    store.client.flushall()
    with tempfile.TemporaryDirectory() as folder, Fleet(store.url, folder) as fleet, fleet.alone() as single:
        replicas, saved = [fleet.start() for _ in range(3)], {}
        for event, which, what in events:
            replica = replicas[which]
            match event:
                case "label" | "thumb":
                    verdict = Verdict(what % 3) if event == "label" else Verdict(correct=what < 3)
                    (counted,), (is_first,) = tell(replica, [what], verdict), tell(single, [what], verdict)
                    assert counted or not is_first
                case "exchange":
                    replica.exchange()
                case "cut off":
                    replica.reachable = False
                case "save":
                    replica.save()
                case "restart":
                    replicas[which] = fleet.start(fleet.kill(replica), join=False)
                case "clone":
                    replica.folder.back_up((copy := next(fleet.folders)).path)
                    replicas.append(fleet.start(copy, join=False))
                case "replace":  # Its disk is lost, once another replica has had the time to copy it.
                    replica.exchange()
                    replicas[(which + 1) % 3].exchange()
                    shutil.rmtree(fleet.kill(replica).path)
                    replicas[which] = fleet.start()
                case "snapshot":
                    saved = {key: store.client.dump(key) for key in store.client.scan_iter()}
                case "empty" | "roll back":
                    store.client.flushall()
                    for key, value in saved.items() if event == "roll back" else ():
                        store.client.restore(key, 0, value)
                case "evict":
                    store.client.delete(what)
        settle(*replicas)
        for replica in replicas:
            assert count(replica) == count(single)
            for table in single.counters.snapshot() | replica.counters.snapshot():
                np.testing.assert_allclose(replica.counters.read(table), single.counters.read(table), atol=1e-9)
