"""Kills, a full disk, backups and damage."""

import itertools
import json
import multiprocessing
import os
import random
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from kit import COLOURS, best, daemon, edged, eventually, photo, refusal

from edged import Client
from edged.bandit import Verdict
from edged.errors import EdgedError, StateError, UnavailableError, UnknownTicketError
from edged.state.folder import StateFolder
from edged.state.ledger import FEEDBACK
from edged.state.store import Retention, open_state


def learned(client):
    status = client.status()
    return status.feedback_count, {cell.name: (round(cell.label_count), dict(cell.accuracy)) for cell in status.cells}


def teach(client, count):
    tickets = [client.infer(photo()).ticket for _ in range(count)]
    assert all(client.feedback(ticket, "red") for ticket in tickets)
    return tickets


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != "lock"}


@pytest.mark.parametrize("policy", ["ade", "adaptive"])
def test_counters_and_open_tickets_survive_a_kill(pool, tmp_path, policy):
    with daemon(pool, "--policy", policy, state=tmp_path / "state") as (server, client):
        used, waiting = teach(client, 20), client.infer(photo()).ticket
        before = learned(client)
        server.process.kill()
    with daemon(pool, "--policy", policy, state=tmp_path / "state") as (_, client):
        assert before[0] == 20
        assert learned(client) == before
        assert not any(client.feedback(ticket, "red") for ticket in used)
        assert client.feedback(waiting, "red")


def test_sigterm_finishes_the_calls_in_flight(pool):
    large = photo("blue", size=(5000, 4000), kind="BMP")
    with daemon(pool) as (server, client), ThreadPoolExecutor() as threads:
        process = psutil.Process(server.process.pid)
        idle_bytes = process.memory_info().rss
        answer = threads.submit(client.infer, large)
        eventually(lambda: answer.done() or process.memory_info().rss > idle_bytes + 30e6)
        server.process.terminate()
        assert best(answer.result()) == "blue"
        assert server.process.wait(30) == 0
    assert server.log.events("stopped")


# Runs in a fork of a process that has done the slow imports, and checkpoints often so that kills land there too.
SERVE = """
import os, uvloop
from edged import daemon, config
daemon._SAVE_S = 0.01
uvloop.run(daemon.serve(config.load_settings(arguments)))
"""


@pytest.mark.timeout(900)
def test_kills_at_random_moments_lose_and_double_nothing(pool, tmp_path, request):
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["edged.cli", "edged.daemon", "uvloop"])
    chance, acknowledged, in_doubt = random.Random(0), [], []

    def start():
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = free.getsockname()
        arguments = [str(pool), "--listen", "{}:{}".format(*address), "--state", str(tmp_path / "state")]
        process = forks.Process(target=exec, args=(SERVE, {"arguments": arguments}), daemon=True)
        process.start()
        return process, address

    def connect(process, address):
        def listening():
            assert process.is_alive()
            with socket.socket() as probe:
                return probe.connect_ex(address) == 0

        eventually(listening)
        return Client("{}:{}".format(*address))

    def label_until_killed(client):
        with pytest.raises(EdgedError):
            for number in itertools.count():
                ticket = client.infer(photo("blue")).ticket
                in_doubt.append(ticket)
                assert number % 3 or client.feedback(ticket, correct=False)
                assert client.feedback(ticket, "blue")
                in_doubt.remove(ticket)
                acknowledged.append(ticket)

    for kill in range(200 if request.config.getoption("--soak") else 30):
        process, address = start()
        if kill % 5 == 0:  # While it makes or recovers its state.
            time.sleep(chance.uniform(0, 0.1))
            process.kill()
        else:
            with connect(process, address) as client, ThreadPoolExecutor() as threads:
                assert len(acknowledged) <= client.status().feedback_count <= len(acknowledged) + len(in_doubt)
                callers = [threads.submit(label_until_killed, client) for _ in range(3)]
                time.sleep(chance.uniform(0, 0.15))
                process.kill()
            assert [caller.result() for caller in callers] == [None] * 3
        process.join()

    with daemon(pool, state=tmp_path / "state") as (_, client):
        assert len(acknowledged) > 30
        assert not any(client.feedback(ticket, "blue") for ticket in acknowledged)
        for ticket in in_doubt:
            client.feedback(ticket, "blue")
        status = client.status()
        assert (status.feedback_count, status.feedback_accuracy) == (len(acknowledged) + len(in_doubt), 1)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def test_on_a_full_disk_infer_goes_on_and_feedback_says_that_it_failed(pool, small_disk):
    with daemon(pool, state=small_disk / "state") as (server, client):
        teach(client, 5)
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(5_000_000))
        ticket = client.infer(photo()).ticket
        with pytest.raises(UnavailableError, match=r"not saved.*full"):
            client.feedback(ticket, "red")
        assert [best(client.infer(photo(colour), audit=True)) for colour in ("blue", "blue")] == ["blue"] * 2
        assert client.status().feedback_count == 5
        (small_disk / "filler").unlink()
        assert client.feedback(ticket, "red")
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(5_000_000))
    assert server.process.returncode == 0
    assert "not saved" in server.log.wait_for("problem")["problem"]
    with daemon(pool, state=small_disk / "state") as (_, client):  # It starts on a full disk too.
        assert client.status().feedback_count == 6
        assert best(client.infer(photo("blue"))) == "blue"


def test_a_backup_of_a_busy_daemon_restores(pool, tmp_path):
    state, backup, done = tmp_path / "state", tmp_path / "backup", threading.Event()
    with daemon(pool, state=state) as (_, client), ThreadPoolExecutor() as threads:
        tickets, waiting = teach(client, 10), client.infer(photo()).ticket

        def keep_teaching():
            while not done.wait(0.005):
                tickets.extend(teach(client, 1))

        teaching = threads.submit(keep_teaching)
        result = edged("backup", state, backup)
        done.set()
        teaching.result()
    assert result.returncode == 0
    assert backup.stat().st_mode & 0o077 == 0
    assert "exists" in refusal("backup", state, backup)
    shutil.rmtree(state)
    with daemon(pool, state=backup) as (_, client):
        restored = client.status().feedback_count
        counted = [client.feedback(ticket, "red") for ticket in tickets]
        assert restored >= 10
        assert counted == [False] * restored + [True] * (len(tickets) - restored)
        assert client.feedback(waiting, "red")


@pytest.fixture
def state(pool, tmp_path):
    with daemon(pool, state=tmp_path / "state") as (_, client):
        teach(client, 30)
    return tmp_path / "state"


def test_state_in_a_newer_format_is_refused_untouched(pool, state):
    (state / "format").write_text("2\n")
    before = contents(state)
    assert "has format 2" in refusal("serve", pool, "--state", state, "--listen", "127.0.0.1:0")
    assert contents(state) == before


def test_damaged_state_opens_whole_or_is_reported_and_kept(state, tmp_path, request):
    sound, chance, refused = contents(state), random.Random(0), 0
    for trial in range(3000 if request.config.getoption("--soak") else 300):
        name, copy = chance.choice(sorted(sound)), tmp_path / f"copy{trial}"
        data, at = sound[name], int(chance.random() ** 2 * len(sound[name]))
        junk = chance.randbytes(chance.choice([1, 8, 500]))
        damaged = sound | {name: chance.choice([None, b"", data[:at], data[:at] + junk + data[at + len(junk) :]])}
        copy.mkdir()
        for file in filter(lambda file: damaged[file] is not None, damaged):
            (copy / file).write_bytes(damaged[file])
        before = contents(copy)
        try:
            with open_state(StateFolder(copy)) as opened:
                assert opened.counters.read(FEEDBACK)[0] == 30
        except StateError:
            refused += 1
            assert contents(copy).items() >= before.items()
        shutil.rmtree(copy)
    assert refused > 200


def test_the_log_is_bounded_and_a_forgotten_ticket_cannot_count_again(pool, tmp_path):
    with daemon(pool, state=tmp_path / "state") as (_, client):
        text = client.infer(photo()).ticket
    now = [time.time()]
    with open_state(StateFolder(tmp_path / "state"), Retention(max_feedback=500), lambda: now[0]) as state:
        first, sizes = state.read_ticket(text)[0], []
        state.record([(first, Verdict(0))])
        for _ in range(40):
            now[0] += 1
            batch = [first._replace(id=os.urandom(12), issued=int(now[0])) for _ in range(200)]
            assert all(state.record([(ticket, Verdict(0)) for ticket in batch]))
            state.save()
            sizes.append(sum(map(len, contents(tmp_path / "state").values())))
        assert state.counters.read(FEEDBACK)[0] == 8001
        assert sizes[-1] <= 1.1 * sizes[-10]
        with pytest.raises(UnknownTicketError, match="expired"):
            state.read_ticket(text)
        assert state.record([(first, Verdict(0))]) == [False]


def test_no_photo_or_exif_is_stored_or_logged(pool, tmp_path):
    marker = b"Taken at 12 Private Lane"
    with daemon(pool, state=tmp_path / "state") as (server, client):
        client.feedback(client.infer(photo(kind="JPEG") + marker).ticket, COLOURS[0])
        with pytest.raises(EdgedError):
            client.infer(marker)
    assert (tmp_path / "state").stat().st_mode & 0o077 == 0
    assert not any(marker in data for data in contents(tmp_path / "state").values())
    assert [json.loads(line)["event"] for line in server.log.text.splitlines()] == ["serving", "draining", "stopped"]
