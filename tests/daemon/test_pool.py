"""A daemon whose pool changes under it, and `edged check`."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kit import best, daemon, edged, eventually, photo, refusal, write_model

from edged.errors import InvalidInputError, ModelError


def ids(client):
    return {model.name: model.id for model in client.status().models}


def problems(client):
    return " ".join(client.status().problems)


def accuracies(client, name):
    return {cell.name: cell.accuracy[name] for cell in client.status().cells if name in cell.accuracy}


def test_models_come_and_go_and_what_was_learned_comes_back(pool, tmp_path):
    with daemon(pool, "--policy", "all") as (_, client):
        for _ in range(5):
            client.feedback(client.infer(photo("red")).ticket, "red")
        learned = accuracies(client, "swapped")
        (pool / "swapped").rename(tmp_path / "aside")
        write_model(pool, "new", 7)
        eventually(lambda: ids(client).keys() == {"sharp", "soft", "new"})
        assert set(client.infer(photo()).models) == {"sharp", "soft", "new"}
        (tmp_path / "aside").rename(pool / "back")
        eventually(lambda: "back" in ids(client))
        assert accuracies(client, "back") == learned != {}


@pytest.mark.parametrize("flags", [[], ["--residency", "lazy", "--ensemble-size", "1"]], ids=["resident", "lazy"])
def test_a_hundred_swaps_under_load_fail_no_request(pool, flags):
    done = threading.Event()
    with daemon(pool, "--policy", "all", *flags) as (server, client), ThreadPoolExecutor() as threads:
        for _ in range(5):
            client.feedback(client.infer(photo("red")).ticket, "red")
        learned = accuracies(client, "swapped")

        def keep_calling():
            answers = []
            while not done.is_set():
                answer = client.infer(photo("blue"))
                answers.append((best(answer), len(answer.models)))
            return answers

        callers = [threads.submit(keep_calling) for _ in range(2)]
        try:
            for swap in range(1, 101):
                card = write_model(pool, "soft", 5 + swap / 100)
                assert server.log.wait_for("pool changed", swap)["models"]["soft"] == card.id
        finally:
            done.set()
        assert {answer for caller in callers for answer in caller.result()} == {("blue", 3)}
        assert accuracies(client, "swapped") == learned != {}
        state = pool / server.log.wait_for("serving")["state"]
        eventually(lambda: len(list(state.glob("cache/*"))) == 3)


def test_a_half_copied_or_overwritten_model_is_reported_while_the_old_one_serves(tmp_path):
    pool = tmp_path / "pool"
    old = write_model(pool, "only", 10, ballast_mb=0.5)
    new = write_model(tmp_path / "next", "only", np.eye(3)[::-1] * 10, ballast_mb=0.5)
    graph = new.stages[0].graph.name
    with daemon(pool) as (_, client):
        (pool / "only" / old.stages[0].graph.name).write_bytes(b"")  # As `cp` begins.
        eventually(lambda: "half copied" in problems(client))
        assert best(client.infer(photo("red"))) == "red"

        (pool / "only/card.json").write_text("{")
        eventually(lambda: "card.json" in problems(client))
        (pool / "only" / graph).write_bytes((tmp_path / "next/only" / graph).read_bytes()[:9000])
        shutil.copy(tmp_path / "next/only/card.json", pool / "only")
        eventually(lambda: graph in problems(client))
        assert best(client.infer(photo("red"))) == "red"

        shutil.copy(tmp_path / "next/only" / graph, pool / "only")
        eventually(lambda: not problems(client))
        assert best(client.infer(photo("red"))) == "blue"

        shutil.rmtree(pool)
        eventually(lambda: problems(client))
        assert best(client.infer(photo("red"))) == "blue"


@pytest.mark.parametrize("policy", ["all", "adaptive", "ade"])
def test_a_model_that_gives_nan_is_left_out_of_that_answer(tmp_path, policy):
    pool = tmp_path / "pool"
    write_model(pool, "fragile", before="Sqrt")  # NaN for any channel darker than 0.1.
    write_model(pool, "sturdy")
    with daemon(pool, "--policy", policy, "--ensemble-size", 1) as (_, client):
        for audit in [True, *[False] * 10]:
            answer = client.infer(photo((220, 0, 0)), audit=audit)
            assert (best(answer), answer.models) == ("red", ["sturdy"])
        assert len(client.infer(photo("red"), audit=True).models) == 2
        eventually(lambda: "fragile" in problems(client))
        shutil.rmtree(pool / "sturdy")
        eventually(lambda: len(ids(client)) == 1)
        with pytest.raises(ModelError):
            client.infer(photo((220, 0, 0)))


def test_an_open_ticket_keeps_its_classes_when_a_retrained_set_takes_over(tmp_path):
    pool, state = tmp_path / "pool", tmp_path / "state"
    write_model(pool, "a", 10)
    write_model(pool, "b", 5)
    with daemon(pool, state=state) as (_, client):
        tickets = [client.infer(photo("red")).ticket for _ in range(2)]
        write_model(pool, "a", 10, labels=["rose", "lime", "navy", "red"])
        eventually(lambda: "labels differ" in problems(client))
        assert best(client.infer(photo("red"))) == "red"
        write_model(pool, "b", 5, labels=["rose", "lime", "navy", "red"])
        eventually(lambda: len(client.describe().labels) == 4 and len(ids(client)) == 2)
        assert best(client.infer(photo("red"))) == "rose"
        assert client.feedback(tickets[0], class_index=0)
    with daemon(pool, state=state) as (_, client):
        with pytest.raises(InvalidInputError):
            client.feedback(tickets[1], "rose")
        assert client.feedback(tickets[1], "red")
        assert (client.status().feedback_count, client.status().feedback_accuracy) == (2, 1)


def test_lazy_residency_keeps_only_b_models(pool):
    with daemon(pool, "--residency", "lazy", "--ensemble-size", 2) as (_, client):
        assert len(client.infer(photo(), audit=True).models) == 3
        assert sum(model.loaded for model in client.status().models) == 2


def test_start_up_refuses_what_it_cannot_serve(pool, tmp_path):
    listen = ["--listen", "127.0.0.1:0"]
    assert "is not a folder" in refusal("serve", tmp_path / "absent", *listen)
    assert not (tmp_path / "absent.state").exists()
    assert "memory budget is 0.0 MB" in refusal("serve", pool, *listen, "--memory-budget", "100B")
    write_model(pool, "other", labels=["cat", "dog", "fox", "owl"])
    assert "same labels" in refusal("serve", pool, *listen)


def test_check_reports_every_problem(pool):
    assert json.loads(edged("check", pool, "--json").stdout)["ok"]
    write_model(pool, "other", labels=["cat", "dog"])
    write_model(pool, "future", 3, card={"format": 2})
    write_model(pool, "narrow", np.eye(3, 2))
    next((pool / "soft").glob("*.onnx")).write_bytes(b"oops")
    done = edged("check", pool, "--json")
    found = {model["name"]: " ".join(model["problems"]) for model in json.loads(done.stdout)["models"]}
    assert done.returncode == 1
    assert found["sharp"] == found["swapped"] == ""
    for name, cause in {"other": "labels", "future": "upgrade", "narrow": "shape", "soft": "checksum"}.items():
        assert cause in found[name]
