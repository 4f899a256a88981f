"""Real daemons, a real store and a real load balancer."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from kit import REPO, daemon, eventually, needs, photo, write_model

from edged import Client
from edged.errors import EdgedError, InvalidInputError, UnavailableError, UnknownTicketError
from edged.fleet.store import Store
from edged_bench.fleet.valkey import free_port
from edged_bench.launch import running

PASSWORD = "hunter2/very#secret"


def fleet_problems(client):
    return [problem for problem in client.status().problems if problem.startswith("fleet")]


def position(name):
    return tuple(map(int, (name or b"0-0").split(b"-")))


def persistently(call, *arguments):
    """Retry as a phone would. A ticket that is refused is a failure."""

    def attempt():
        try:
            return [call(*arguments)]
        except UnknownTicketError:
            raise
        except EdgedError:
            return None

    return eventually(attempt, 60)[0]


@needs("haproxy")
def test_every_acknowledged_label_counts_once_through_kills_and_an_emptied_store(start_store, pool, tmp_path):
    port, front, addresses = free_port(), f"127.0.0.1:{free_port()}", [f"127.0.0.1:{free_port()}" for _ in range(3)]
    acknowledged, stop = [], threading.Event()

    def label_photos():
        while not stop.wait(0.05):
            ticket = persistently(balanced.infer, photo()).ticket
            if len(acknowledged) % 3 == 0:
                persistently(lambda text: balanced.feedback(text, correct=False), ticket)
            for _ in range(2):  # The repeat reaches another replica.
                persistently(balanced.feedback, ticket, "red")
            acknowledged.append(ticket)

    def under_load():
        target = len(acknowledged) + 20
        eventually(lambda: len(acknowledged) >= target or any(phone.done() for phone in phones), 60)

    def start(number, state):
        share = f"redis://127.0.0.1:{port}"
        return stack.enter_context(daemon(pool, "--share", share, state=tmp_path / state, listen=addresses[number]))

    def kill(server):
        server.process.kill()
        server.process.wait()

    with ExitStack() as stack:
        store = stack.enter_context(start_store(port=port))
        replicas = [start(number, f"state{number}") for number in range(3)]
        env = {"FRONT": front} | {f"REPLICA_{number}": address for number, address in enumerate(addresses, 1)}
        stack.enter_context(running(["haproxy", "-db", "-f", REPO / "deploy/haproxy.cfg"], env))
        balanced = stack.enter_context(Client(front, timeout_s=10))
        threads = stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(stop.set)
        phones = [threads.submit(label_photos) for _ in range(3)]
        under_load()
        assert all(client.status().request_count for _, client in replicas)

        kill(replicas[0][0])  # For good: its disk is never seen again.
        under_load()
        reached = store.client.xrevrange("edged:log", count=1)[0][0]  # Wait until a survivor has copied this far.
        eventually(lambda: position(store.client.hget("edged:fleet", "position")) >= position(reached))

        kill(store)
        under_load()
        eventually(lambda: fleet_problems(replicas[2][1]))
        kill(replicas[1][0])  # It holds labels that no one else has.
        stack.enter_context(start_store(port=port))
        replicas[:2] = start(0, "empty"), start(1, "state1")
        under_load()
        stop.set()
        for phone in phones:
            phone.result()

        def agreed():
            statuses = [client.status() for _, client in replicas]
            return all((it.feedback_count, it.feedback_accuracy) == (len(acknowledged), right) for it in statuses)

        explain = replicas[0][1].explain
        right = sum(explain(ticket).answer.label == "red" for ticket in acknowledged) / len(acknowledged)
        eventually(agreed)
        assert not any(persistently(balanced.feedback, ticket, "green") for ticket in acknowledged)
        assert agreed()
        assert not any(fleet_problems(client) for _, client in replicas)


def test_a_ticket_is_good_at_once_on_a_replica_with_another_key_and_other_classes(store, pool, tmp_path):
    write_model(tmp_path / "other", "only", labels=("rot", "grün", "blau"))
    with daemon(pool, state=tmp_path / "own-key") as (_, client):
        early = client.infer(photo()).ticket
    with daemon(tmp_path / "other", "--share", store.url, "--frozen") as (_, first):
        with pytest.raises(UnknownTicketError, match="unknown"):
            first.feedback(early, "red")
        with daemon(pool, "--share", store.url, state=tmp_path / "own-key") as (_, second):
            assert first.feedback(early, "red")
            assert not second.feedback(early, "red")
            assert second.feedback(first.infer(photo()).ticket, "grün")
            eventually(lambda: first.status().feedback_count == 2)
            assert not any(cell.label_count for cell in first.status().cells)  # Frozen.


def test_a_store_that_hangs_holds_nothing_up(store, pool, tmp_path):
    with daemon(pool, "--share", store.url, state=tmp_path / "state") as (server, client):
        store.process.send_signal(signal.SIGSTOP)
        try:
            tickets = [client.infer(photo()).ticket for _ in range(20)]
            assert all(client.feedback(ticket, "red") for ticket in tickets)
            with pytest.raises(UnavailableError, match="another replica's"):
                client.feedback("tAAAA" + tickets[0][5:], "red")
            with pytest.raises(UnknownTicketError, match="malformed"):
                client.feedback("nonsense", "red")
            eventually(lambda: fleet_problems(client))
            server.process.terminate()
            assert server.process.wait(60) == 0
        finally:
            store.process.send_signal(signal.SIGCONT)
    with daemon(pool, "--share", store.url, state=tmp_path / "state") as (_, client):
        assert client.status().feedback_count == store.client.xlen("edged:log") == 20


@needs("openssl")
def test_tls_and_a_password_work_and_the_password_is_never_shown(start_store, pool, tmp_path):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=store -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    tls = "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert
    url = f"rediss://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}"
    with start_store(*tls) as store:
        with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            Store(url).known()
        store.client.config_set("requirepass", "another")
        url += f"?ssl_ca_certs={cert}&ssl_certfile={cert}&ssl_keyfile={key}"
        with daemon(pool, env={"EDGED_SHARE": url}) as (server, client):
            (problem,) = fleet_problems(client)
            assert "password" in problem
            assert client.feedback(client.infer(photo()).ticket, "red")
            store.client.config_set("requirepass", PASSWORD)
            eventually(lambda: store.client.xlen("edged:log") == 1 and not fleet_problems(client))
    assert "hunter2" not in server.log.text + problem


def test_a_store_that_quotes_the_password_is_not_quoted(start_store):
    with start_store("--rename-command", "AUTH", "") as store, pytest.raises(UnavailableError, match="AUTH") as caught:
        Store(store.url.replace("//", f"//:{'hunter2' * 30}@")).known()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:6379",
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2",
        "redis://:hunter2/x@127.0.0.1",
        "redis://localhost:1/hunter2@127.0.0.1",
        "redis://localhost:1#hunter2@127.0.0.1",
        "redis://localhost:1?hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1?ssl_ca_certs=only-for-rediss",
    ],
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(InvalidInputError, match="--share takes") as caught:
        Store(url)
    assert "hunter2" not in str(caught.value)


def test_sharing_without_the_extra_says_what_to_install(pool):
    without = "import sys; sys.modules['redis'] = None; from edged.cli import main; main()"
    words = "serve", pool, "--listen", "127.0.0.1:0", "--share", f"redis://127.0.0.1:{free_port()}"
    done = subprocess.run([sys.executable, "-c", without, *words], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("error: --share needs the fleet extra")
