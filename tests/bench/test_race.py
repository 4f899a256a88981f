"""The race, on tiny real pools, and the verdicts that it draws."""

import io
import json
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import encode, photo, write_model
from PIL import Image

from edged.card import Preprocess
from edged.config import Address
from edged.errors import EdgedError, InvalidInputError
from edged.imaging import prepare
from edged.v1 import edged_pb2 as pb
from edged_bench import markdown
from edged_bench.callers import INFER, infer_requests
from edged_bench.load import CallError
from edged_bench.race import heats, ours
from edged_bench.race.heats import Entrant, Heat, Track
from edged_bench.race.laps import runner
from edged_bench.race.peers.plain import _pixels
from edged_bench.race.results import Results, Run
from edged_bench.race.rows import ROWS, chosen_rows
from edged_bench.race.timing import time_entrant
from edged_bench.race.wire import GrpcLine, caller
from edged_bench.samples import Sample


@pytest.fixture
def track(tmp_path, photos):
    for name in ("sports3-fp32", "sports3-int8", "imagenet3-fp32", "imagenet3-int8"):
        write_model(tmp_path / "pools" / name, "mobilenetv2", 10)
        write_model(tmp_path / "pools" / name, "blind", np.eye(3)[[1, 2, 0]])
    (tmp_path / "photos").mkdir()
    for name in ("sports", "imagenet", "500px"):
        (tmp_path / "photos" / name).symlink_to(photos)
    return tmp_path


def race(bench, track, *rows, code=0):
    flags = [word for row in rows for word in ("--only", row)]
    done = bench(
        "race", track, "--out", track / "out", "--runs", 1, "--seconds", 0.3, "--concurrency", 2, *flags, code=code
    )
    return done, {run["row"]: run for run in json.loads((track / "out/race.json").read_text())["runs"]}


def test_a_race_writes_its_tables_and_plot_and_a_rerun_keeps_the_other_rows(bench, track):
    done, first = race(bench, track, "sports/edged", "imagenet/loop-fp32", "500px/edged", "engine")
    assert first["500px/edged"]["accuracy"] == first["500px/engine"]["accuracy"] == 0.75
    assert first["sports/edged"]["photos"] == first["imagenet/loop-fp32"]["photos"] == 6
    assert "| MobileNetV2, 500 px | edged's engine, no server |" in done.stdout
    assert done.stdout.strip() == (track / "out/race.md").read_text().strip()
    assert Image.open(track / "out/race.png").format == "PNG"

    done, second = race(bench, track, "engine", "500px/mosec", code=1)
    assert "mosec is not installed" in done.stderr
    assert second.keys() == first.keys()
    assert [row for row in first if first[row] != second[row]] == ["500px/engine"]


def test_each_peer_answers_as_the_plain_classifier_does(bench, track, peers):
    (track / "peers").symlink_to(peers)
    _, runs = race(bench, track, "500px/triton", "500px/m*")
    assert [run["accuracy"] for run in runs.values()] == [0.75] * 3


def test_edged_never_learns_from_a_photo_that_it_is_timed_on(track, monkeypatch):
    lessons = []
    monkeypatch.setattr(ours, "teach", lambda _pool, _state, samples, _cores: lessons.extend(samples))
    heat = Track(track, track, cores=1, max_photos=100).heat("sports")
    heat.entrants["edged"]().start()
    assert len(lessons) == len(heat.samples) == 6
    assert not set(lessons) & set(heat.samples)


def test_the_best_single_model_is_the_most_accurate_one(track):
    assert Track(track, track, 1, 100).heat("sports").entrants["triton-best"]().models.startswith("mobilenetv2")


def test_large_photos_have_nine_megapixels(track, monkeypatch):
    monkeypatch.setattr(heats, "_LARGE_PHOTOS", 1)
    (sample,) = Track(track, track, 1, 100).heat("9mp").samples
    assert np.prod(Image.open(io.BytesIO(sample.photo)).size) == pytest.approx(9e6, rel=0.01)


def refuse(_number):
    raise CallError("UNAVAILABLE")


@pytest.mark.parametrize(("send", "cause"), [(lambda _: 1, "differ from those"), (refuse, "calls failed")])
def test_an_entrant_that_fails_or_answers_wrongly_gets_no_figure(send, cause):
    entrant = Entrant("model", lambda: nullcontext(runner(send, int)), expected=[0, 0])
    with pytest.raises(EdgedError, match=cause):
        time_entrant("500px/triton", Heat([Sample(b"", 0)] * 2, {}), entrant, [1], seconds=0.01)


def test_the_races_own_caller_gets_what_grpcio_gets_at_any_size(served):
    server, client = served
    sent = [photo("blue") + bytes(padding) for padding in (0, 70_000, 9_000_000)]  # Past each flow-control window.
    with caller(GrpcLine, Address.parse(server.address).port, INFER, infer_requests([*sent, b"text"])) as send:
        for number in (2, 1, 0, 2):
            answer = pb.InferResponse.FromString(send(number))
            assert answer.predictions[0].label == "blue" and client.explain(answer.ticket).answer.label == "blue"
        with pytest.raises(CallError):
            send(3)
        assert pb.InferResponse.FromString(send(0)).ticket


@settings(max_examples=25)
@given(st.integers(30, 90), st.integers(30, 90), st.booleans())
def test_the_peers_see_the_pixels_that_edged_sees(width, height, stretch):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    image = Image.open(io.BytesIO(encode(Image.fromarray(noise))))
    preprocess = Preprocess(size=(21, 21), resize=(24, 24), stretch=stretch, interpolation="bilinear")
    assert np.abs(_pixels(image, preprocess.model_dump()).astype(int) - prepare(image, preprocess)).max() <= 2


def runs(row, speeds, accuracy=0.9, p99_ms=10, concurrency=4):
    fields = {"row": row, "models": "m", "photos": 100, "p50_ms": 1, "cpu_ms": 1, "callers_ms": 0.1}
    return [Run(**fields, throughput=s, accuracy=accuracy, p99_ms=p99_ms, concurrency=concurrency) for s in speeds]


def verdict(*groups):
    return Results(runs=[run for group in groups for run in group]).markdown().splitlines()[2]


@pytest.mark.parametrize(("speed", "accuracy", "met"), [(150, 0.89, "yes"), (149, 0.9, "no"), (200, 0.889, "no")])
def test_a_target_is_met_only_by_speed_and_accuracy_together(speed, accuracy, met):
    line = verdict(runs("sports/edged", [100, speed, 300], accuracy), runs("sports/triton-fp32", [10, 8, 20]))
    assert f"{speed / 10:.2f}x (5.00 to 37.50)" in line and line.endswith(f"| {met} |")


def test_the_fastest_peer_at_its_best_load_counts_and_p99_is_compared_at_that_load():
    line = verdict(
        runs("500px/edged", [200], p99_ms=5),
        runs("500px/edged", [190], p99_ms=30, concurrency=8),
        runs("500px/triton", [90]),
        runs("500px/mosec", [80]),
        runs("500px/mosec", [100], p99_ms=20, concurrency=8),
    )
    assert "| mosec | 2.00x" in line and "30 against 20" in line and line.endswith("| no |")


def test_rows_are_chosen_by_heat_entrant_or_pattern():
    assert chosen_rows(["*"]) == ROWS
    assert chosen_rows(["engine", "9mp/t*"]) == ["9mp/triton", "500px/engine"]
    with pytest.raises(InvalidInputError, match="matches none"):
        chosen_rows(["tritn"])


def test_a_models_name_stays_text_in_a_table():
    assert markdown.table(["a"], [["<b>|x\ny"]]).splitlines()[2] == r"| \<b>\|x y |"
