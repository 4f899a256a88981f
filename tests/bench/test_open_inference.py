"""The stock Triton client against a real daemon, in one process with edged's own."""

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import daemon, photo, write_pool

from edged import Access
from edged.errors import InvalidInputError
from edged.rpc.tensors import only_element, pack_bytes

triton = pytest.importorskip("tritonclient.grpc")

KEYS = {right: f"{right}-0123456789abcdef" for right in ("infer", "feedback", "admin")}


def bearer(right):
    return {"authorization": f"Bearer {KEYS[right]}"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open-inference")
    tables = [f'[[keys]]\nkey = "{key}"\nrights = ["{right}"]\n' for right, key in KEYS.items() if right != "admin"]
    tables.append(f'[[keys]]\nkey = "{KEYS["admin"]}"\nrights = ["infer", "feedback", "admin"]\n')
    (folder / "keys.toml").write_text("".join(tables))
    flags = "--policy", "all", "--api-keys", folder / "keys.toml", "--max-image-bytes", 10_000
    with (
        daemon(write_pool(folder / "pool"), *flags, access=Access(KEYS["admin"])) as (server, client),
        triton.InferenceServerClient(server.address) as stock,
    ):
        yield stock, client


def image(*photos, name="image"):
    return triton.InferInput(name, [len(photos)], "BYTES").set_data_from_numpy(np.array(photos, object))


def infer(stock, *inputs, model="edged", **options):
    return stock.infer(model, list(inputs), **{"headers": bearer("infer")} | options)


def test_tritonclient_gets_the_answer_that_the_edged_client_gets(served):
    stock, client = served
    result, expected = infer(stock, image(photo("blue")), request_id="seven"), client.infer(photo("blue"))
    assert result.get_response().id == "seven"
    assert result.as_numpy("label")[0] == b"blue"
    assert result.as_numpy("label").tolist() == [each.label.encode() for each in expected.predictions]
    assert result.as_numpy("class_index").tolist() == [each.class_index for each in expected.predictions]
    assert result.as_numpy("score").tolist() == pytest.approx([each.score for each in expected.predictions])
    assert sorted(result.as_numpy("models")) == [b"sharp", b"soft", b"swapped"]


def test_a_ticket_from_tritonclient_takes_feedback_from_the_edged_client(served):
    stock, client = served
    ticket = infer(stock, image(photo("red"))).as_numpy("ticket")[0].decode()
    assert [client.feedback(ticket, "red"), client.feedback(ticket, "red")] == [True, False]


def test_top_k_and_the_outputs_can_be_chosen(served):
    result = infer(served[0], image(photo()), parameters={"top_k": 2}, outputs=[triton.InferRequestedOutput("score")])
    assert [(output.name, list(output.shape)) for output in result.get_response().outputs] == [("score", [2])]


def test_the_metadata_describes_what_is_answered(served):
    stock, key = served[0], bearer("feedback")
    assert stock.is_server_live(key) and stock.is_server_ready(key) and stock.is_model_ready("edged", "1", key)
    assert not stock.is_model_ready("resnet", headers=key)
    assert stock.get_server_metadata(key).name == "edged"
    assert stock.get_model_config("edged", headers=key).config.max_batch_size == 0
    promised, given = stock.get_model_metadata("edged", headers=key), infer(stock, image(photo())).get_response()
    assert [(each.name, each.datatype) for each in promised.outputs] == [(o.name, o.datatype) for o in given.outputs]


def test_typed_contents_work_as_raw_ones_do(served):
    request = triton.service_pb2.ModelInferRequest(model_name="edged")
    request.inputs.add(name="image", datatype="BYTES", shape=[1, 1]).contents.bytes_contents.append(photo("blue"))
    stub = triton.service_pb2_grpc.GRPCInferenceServiceStub(served[1].channel)
    response = stub.ModelInfer(request, metadata=tuple(bearer("infer").items()))
    assert triton.InferResult(response).as_numpy("label")[0] == b"blue"


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ([image(b"text")], {}, "not an image"),
        ([image(b"x" * 10_001)], {}, "over the limit of 10,000"),
        ([image(photo(), photo())], {}, "send one encoded photo"),
        ([image(photo(), name="input")], {}, "BYTES input 'image'"),
        ([triton.InferInput("image", [1], "BYTES")], {}, "send one photo"),
        ([], {}, "send one encoded photo"),
        ([image(photo())], {"model": "resnet"}, "served as 'edged'"),
        ([image(photo())], {"model_version": "2"}, "version '2'"),
        ([image(photo())], {"parameters": {"top_k": -1}}, "top_k must be"),
        ([image(photo())], {"parameters": {"top_k": "3"}}, "top_k must be"),
        ([image(photo())], {"outputs": [triton.InferRequestedOutput("logits")]}, "no output 'logits'"),
        ([image(photo())], {"outputs": [triton.InferRequestedOutput("score", 3)]}, "class_count"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(served, inputs, options, cause):
    with pytest.raises(triton.InferenceServerException, match=cause) as refusal:
        infer(served[0], *inputs, **options)
    assert refusal.value.status() == str(grpc.StatusCode.INVALID_ARGUMENT)


def test_every_method_needs_a_key_and_inference_needs_its_right(served):
    stock = served[0]
    calls = [stock.is_server_live, stock.is_server_ready, stock.get_server_metadata]
    calls += [
        lambda method=method: method("edged")
        for method in (stock.is_model_ready, stock.get_model_metadata, stock.get_model_config)
    ]
    for call in [*calls, lambda: infer(stock, image(photo()), headers=None)]:
        with pytest.raises(triton.InferenceServerException, match="UNAUTHENTICATED"):
            call()
    with pytest.raises(triton.InferenceServerException, match="PERMISSION_DENIED"):
        infer(stock, image(photo()), headers=bearer("feedback"))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.binary(max_size=300), st.integers(1, 400))
def test_an_element_is_packed_as_tritonclient_packs_it_and_a_cut_one_is_refused(element, cut):
    raw = pack_bytes([element])
    assert pytest.importorskip("tritonclient.utils").serialize_byte_tensor(np.array([element], object)).item() == raw
    assert only_element(raw) == element
    with pytest.raises(InvalidInputError, match="4-byte"):
        only_element(raw[:-cut])
