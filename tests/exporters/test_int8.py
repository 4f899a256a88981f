"""Each rule's integer graph against the float one, on pictures that it was not calibrated on."""

import numpy as np
import onnx
import pytest
from exporters.tiny import MEAN, STD, graph, pictures
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.card import Preprocess
from edged.models.network import open_session, session_options
from edged_exporters.draft import Draft, Feed
from edged_exporters.graph import attributes, session_of
from edged_exporters.int8 import quantise

FEED = Feed(mean=MEAN.tolist(), std=STD.tolist())
STEM = "s = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem, bias) a = Relu(s)"
POOL = "kernel_shape=[3,3], pads=[1,1,1,1]"


def weights(*shape):
    return np.random.default_rng(shape).normal(0, np.prod(shape[1:]) ** -0.5, shape)


CONSTANTS = {
    "stem": weights(16, 3, 3, 3),
    "bias": weights(16),
    "point": weights(16, 16, 1, 1),
    "narrow": weights(8, 16, 1, 1),
    "bias8": weights(8),
    "depth": weights(16, 1, 3, 3) * 4,
    "grouped": weights(16, 4, 3, 3),
    "positive": np.linspace(0.5, 2, 16),
    "head": weights(80, 1024),
    "zero": 0.0,
    "two": 2.0,
}


def model(body, given="float[N,3,16,16] x", gives="y", **constants):
    return graph(given, gives, body, **CONSTANTS | constants)


def run(bodies, batch):
    for body in bodies:
        session = session_of(body)
        scores, batch, *_ = *session.run(None, {session.get_inputs()[0].name: batch}), None
    return scores


def convert(*bodies, feed=FEED, size=(16, 16)):
    """The integer bodies, and their error as a share of the spread of the float outputs."""
    preprocess = Preprocess(size=size, resize=size)
    draft = Draft(name="m", origin="", labels=[], preprocess=preprocess, feed=feed, bodies=bodies, reference=None)
    integer, takes = quantise(draft, pictures(12, 0, size))
    unseen = pictures(6, 1, size)
    wanted, found = run(bodies, feed(unseen)), run(integer, takes(unseen))
    assert found.shape == wanted.shape
    return integer, (found - wanted).std() / wanted.std()


def grey_padded(body, **constants):
    """With one mean for all channels, padding with grey is exact."""
    return convert(model(body, **constants), feed=Feed(mean=[0.4], std=STD.tolist()))


def operators(body):
    return [node.op_type for node in body.graph.node]


@pytest.mark.parametrize(
    "block",
    [
        "y = Conv(a, point)",
        "y = Conv<group=4, dilations=[2,2]>(a, grouped)",
        "d = Conv<group=16, pads=[1,1,1,1]>(a, depth) y = Clip(d, zero, two)",
        "c = Conv(a, point) r = Add(a, c) y = Relu(r)",
        "c = Conv(a, point) r = Relu(c) j = Concat<axis=1>(a, r) y = MaxPool<kernel_shape=[2,2]>(j)",
        "c = Conv(a, point) y = Concat<axis=1>(a, c)",
        f"y = AveragePool<{POOL}, count_include_pad=1>(a)",
        f"p = AveragePool<{POOL}, count_include_pad=1>(a) c = Conv(p, narrow, bias8) y = Relu(c)",
        "n = BatchNormalization(a, positive, bias, bias, positive) y = Relu(n)",
        "y = ReduceMean<axes=[2,3]>(a)",
    ],
)
def test_these_blocks_stay_in_bytes_until_their_output(block):
    (integer,), error = grey_padded(f"{STEM} {block}")
    assert error < 0.04
    assert operators(integer).count("DequantizeLinear") == 1
    assert not {"QuantizeLinear", "Conv", "Relu", "Clip", "AveragePool", "Add"} & set(operators(integer))


@pytest.mark.parametrize(
    "block",
    [
        f"y = AveragePool<{POOL}>(a)",
        f"p = AveragePool<{POOL}>(a) y = Conv(p, narrow, bias8)",
        "y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(a)",
        "g = Sigmoid(s) h = Mul(s, g) y = Conv(h, point)",
        "c = Conv(a, point) r = Relu(c) y = Add(c, r)",
        "p = GlobalAveragePool(a) c = Conv(p, point) y = Add(a, c)",
        "c = Conv(a, point) y = Clip(c, two)",
        "f = Flatten(a) y = Gemm<transB=1>(f, head)",
        "y = ReduceMean<axes=[1]>(a)",
    ],
)
def test_other_blocks_keep_their_values(block):
    assert grey_padded(f"{STEM} {block}")[1] < 0.04


@settings(max_examples=40)
@given(st.integers(1, 7), st.integers(1, 5), st.lists(st.integers(0, 3), min_size=4, max_size=4), st.integers(9, 18))
def test_any_first_convolution_reads_pixels_as_they_come(kernel, stride, pads, width):
    body = model(
        f"y = Conv<pads={pads}, strides=[{stride},{stride}]>(x, stem, bias)",
        f"float[N,3,12,{width}] x",
        stem=weights(16, 3, kernel, kernel),
    )
    (integer,), error = convert(body, feed=Feed(mean=[0.4], std=STD.tolist()), size=(width, 12))
    assert error < 0.04
    assert integer.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8


def test_each_channels_own_mean_is_exact_away_from_the_border():
    assert convert(model("y = Conv<strides=[2,2]>(x, stem, bias)"))[1] < 0.03


def test_no_pair_of_weights_can_saturate_a_cpu_without_vnni():
    (integer,), _ = convert(model(f"{STEM} c = Conv(a, point) y = Conv<group=4>(c, grouped)"))
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in integer.graph.initializer}
    filters = [constants[node.input[3]] for node in integer.graph.node if node.op_type == "QLinearConv"]
    assert len(filters) == 3
    for kernel in filters:
        pairs = kernel.transpose(0, 2, 3, 1).reshape(-1, 2).astype(int).sum(1)
        assert 100 < np.abs(pairs).max() <= 32767 // 255


def test_stages_hand_on_bytes():
    first = model(f"{STEM} y = GlobalAveragePool(a)", gives="y, a")
    integer, error = convert(first, model("c = Conv(x, point) y = GlobalAveragePool(c)", "float[N,16,8,8] x"))
    assert error < 0.04
    assert "QuantizeLinear" not in operators(integer[1])


def test_the_runtime_keeps_feature_maps_channels_last_throughout(tmp_path):
    block = f"p = AveragePool<{POOL}, count_include_pad=1>(a) c = Conv(p, narrow) r = Relu(c) j = Concat<axis=1>(a, r)"
    (integer,), _ = convert(model(f"{STEM} {block} m = MaxPool<kernel_shape=[2,2]>(j) y = GlobalAveragePool(m)"))
    options = session_options()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    open_session(integer.SerializeToString(), options)
    optimised = onnx.load(tmp_path / "optimised.onnx")
    assert all(attributes(node)["channels_last"] for node in optimised.graph.node if node.op_type == "QLinearConv")
    assert "Transpose" not in operators(optimised)[: operators(optimised).index("QLinearGlobalAveragePool")]
