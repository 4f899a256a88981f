"""Infer and Feedback, as a client meets them."""

import asyncio
import base64
import json
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from kit import COLOURS, best, daemon, eventually, needs, photo, refusal, write_model
from prometheus_client.parser import text_string_to_metric_families

from edged import AsyncClient
from edged.errors import InvalidInputError, UnknownTicketError
from edged.v1 import edged_pb2 as pb
from edged.v1.edged_pb2_grpc import EdgedServiceStub

Code = grpc.StatusCode


@pytest.fixture
def client(served):
    return served[1]


def failure(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    return caught.value.code(), caught.value.details()


def test_an_answer_has_a_ticket_and_predictions_best_first(client):
    answer = client.infer(photo("blue"))
    assert (best(answer), answer.predictions[0].class_index) == ("blue", 2)
    scores = [prediction.score for prediction in answer.predictions]
    assert scores == sorted(scores, reverse=True)
    assert len(scores) == 3
    assert answer.ticket[0].isalpha()
    assert answer.models
    assert set(answer.models) <= {"sharp", "soft", "swapped"}


def test_top_k_is_five_unless_set(tmp_path):
    write_model(tmp_path / "pool", "wide", labels=[*COLOURS, *"abcdefg"])
    with daemon(tmp_path / "pool") as (_, client):
        infer = EdgedServiceStub(client.channel).Infer
        answers = [infer(pb.InferRequest(image=photo(), top_k=k)).predictions for k in (0, 1, 7, 2**32 - 1)]
    assert [[one.class_index for one in answer] for answer in answers] == [list(range(k)) for k in (5, 1, 7, 10)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (photo(size=(400, 300), kind="JPEG")[:1200], "truncated"),
        (photo()[:60], "truncated"),
    ],
)
def test_a_bad_photo_is_invalid_and_changes_nothing(client, body, cause):
    before = client.status()
    code, message = failure(EdgedServiceStub(client.channel).Infer, pb.InferRequest(image=body))
    assert code == Code.INVALID_ARGUMENT
    assert cause in message
    assert client.status() == before


def test_bytes_that_are_no_request_are_invalid(client):
    assert failure(client.channel.unary_unary("/edged.v1.EdgedService/Infer"), b"\xff\xff")[0] == Code.INVALID_ARGUMENT


def test_bad_feedback_names_its_cause_and_leaves_the_ticket_open(client):
    send, ticket = EdgedServiceStub(client.channel).Feedback, client.infer(photo()).ticket
    forged = ticket[:20] + ("A" if ticket[20] != "A" else "B") + ticket[21:]
    before = client.status()
    for fields, code, cause in [
        ({"ticket": ticket, "label": "mauve"}, Code.INVALID_ARGUMENT, "'mauve' is not one of the 3 classes"),
        ({"ticket": ticket, "class_index": 3}, Code.INVALID_ARGUMENT, "from 0 to 2"),
        ({"ticket": ticket}, Code.INVALID_ARGUMENT, "empty"),
        ({"ticket": "", "label": "red"}, Code.NOT_FOUND, "malformed"),
        ({"ticket": "nonsense", "label": "red"}, Code.NOT_FOUND, "malformed"),
        ({"ticket": forged, "label": "red"}, Code.NOT_FOUND, "forged"),
        ({"ticket": "t" * 200_000, "label": "red"}, Code.INVALID_ARGUMENT, "over the limit"),
    ]:
        found, message = failure(send, pb.FeedbackRequest(**fields))
        assert (found, cause in message) == (code, True), message
    assert client.status() == before
    assert client.feedback(ticket, "red")


def test_the_first_feedback_stands_but_a_label_replaces_a_thumb(client):
    before, ticket = client.status().feedback_count, client.infer(photo()).ticket
    assert client.feedback(ticket, correct=False)
    assert not client.feedback(ticket, correct=True)
    assert client.feedback(f" {ticket}\n", " RED ")
    assert not client.feedback(ticket, class_index=1)
    assert not client.feedback(ticket, correct=True)
    assert client.status().feedback_count == before + 1


def test_feedback_out_of_order_and_repeated_at_once_counts_once(client):
    before, tickets = client.status().feedback_count, [client.infer(photo()).ticket for _ in range(40)]
    assert len(set(tickets)) == 40
    with ThreadPoolExecutor(16) as threads:
        counted = threads.map(
            lambda ticket: client.feedback(ticket, "red"), np.random.default_rng(0).permutation(tickets * 4)
        )
    assert sum(counted) == 40
    assert client.status().feedback_count == before + 40


def test_a_ticket_expires_and_is_good_only_where_it_was_issued(pool, client):
    with daemon(pool, "--ticket-days", 1e-6) as (_, brief):
        ticket = brief.infer(photo()).ticket
        with pytest.raises(UnknownTicketError, match="unknown key"):
            client.feedback(ticket, "red")
        send = EdgedServiceStub(brief.channel).Feedback
        request = pb.FeedbackRequest(ticket=ticket, label="mauve")
        eventually(lambda: failure(send, request)[0] == Code.NOT_FOUND)
        assert "expired" in failure(send, request)[1]


def test_ade_learns_from_labels_which_model_to_leave_out(pool):
    with daemon(pool, "--policy", "ade", "--ensemble-size", 1, "--ade-horizon", 100) as (_, client):
        answers = []
        for _ in range(300):
            answers.append(client.infer(photo("red")))
            client.feedback(answers[-1].ticket, "red")
        assert any(best(answer) == "green" for answer in answers)
        (cell,) = [cell for cell in client.status().cells if cell.label_count]
        assert cell.accuracy["swapped"] < 0.3 < 0.7 < cell.accuracy["sharp"]
        assert cell.plan in (["sharp"], ["soft"])


def test_explain_shows_what_each_model_said(client):
    answer = client.infer(photo("red"), audit=True)
    explanation = client.explain(answer.ticket)
    assert {step.model: best(step) for step in explanation.steps} == {"sharp": "red", "soft": "red", "swapped": "green"}
    assert explanation.answer.label == best(answer)
    assert explanation.cell
    assert explanation.reason


def test_describe_gives_labels_limits_and_the_size_worth_uploading(client):
    found = client.describe()
    assert (tuple(found.labels), found.upload_side) == (COLOURS, 8)
    assert found.max_image_pixels > 200e6
    assert found.ticket_lifetime_seconds == 30 * 86400


def test_the_asyncio_client_does_the_same(served):
    async def use():
        async with AsyncClient(served[0].address) as client:
            await client.wait_until_ready(30)
            answer = await client.infer(photo("blue"), top_k=1)
            with pytest.raises(InvalidInputError, match="mauve"):
                await client.feedback(answer.ticket, "mauve")
            assert await client.feedback(answer.ticket, "blue")
            assert (await client.explain(answer.ticket)).answer.label == "blue"
            assert (await client.status()).feedback_count
            assert (await client.describe()).labels == list(COLOURS)

    asyncio.run(use())


def test_health_says_serving(client):
    check = health_pb2_grpc.HealthStub(client.channel).Check
    for service in ("", "edged.v1.EdgedService"):
        assert check(health_pb2.HealthCheckRequest(service=service)).status == health_pb2.HealthCheckResponse.SERVING


@needs("grpcurl")
def test_grpcurl_needs_no_proto_file(served):
    def call(method, **fields):
        command = ["grpcurl", "-plaintext", "-d", "@", served[0].address, f"edged.v1.EdgedService/{method}"]
        return json.loads(subprocess.check_output(command, input=json.dumps(fields).encode()))

    answer = call("Infer", image=base64.b64encode(photo("blue")).decode())
    assert answer["predictions"][0]["label"] == "blue"
    assert call("Feedback", ticket=answer["ticket"], label="blue") == {"counted": True}


def test_metrics_count_phases_models_feedback_memory_and_refusals(served):
    server, client = served

    def scrape():
        with urllib.request.urlopen(f"http://{server.log.wait_for('serving')['metrics']}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    before = scrape()
    client.feedback(client.infer(photo("blue"), audit=True).ticket, "blue")
    with pytest.raises(InvalidInputError):
        client.infer(b"")
    after = scrape()
    for key in [
        *(("edged_infer_seconds_count", phase) for phase in ("queue", "decode", "models", "policy", "total")),
        ("edged_model_runs_total", "soft"),
        ("edged_feedback",),
        ("edged_refusals_total", "INVALID_ARGUMENT"),
    ]:
        assert after[key] == before.get(key, 0) + 1, key
    assert 0 < after["edged_feedback_accuracy",] <= 1
    assert after["edged_model_memory_bytes", "soft"] > 0


def test_the_log_is_json_and_names_no_ticket(served):
    server, client = served
    ticket = client.infer(photo()).ticket
    client.feedback(ticket, "red")
    assert all(json.loads(line)["event"] for line in server.log.text.splitlines())
    assert ticket not in server.log.text


def test_a_second_daemon_on_the_same_port_or_state_fails_clearly(pool, served):
    server, _ = served
    assert "in use" in refusal("serve", pool, "--listen", server.address)
    state = server.log.wait_for("serving")["state"]
    assert "another daemon" in refusal("serve", pool, "--listen", "127.0.0.1:0", "--state", state)
