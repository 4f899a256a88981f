"""`edged-bench latency`, `upload` and `crosscheck`, as users run them."""

import io
import json
import subprocess
import sys
from pkgutil import resolve_name

import pytest
from kit import daemon, encode, needs, photo, write_model
from PIL import Image

from edged.errors import InvalidInputError
from edged_bench.cli import _COMMANDS
from edged_bench.crosscheck import perf_analyzer
from edged_bench.options import sweep
from edged_bench.samples import read_samples
from edged_bench.upload import shrink

QUICK = "--seconds", 0.5, "--warmup-s", 0


@pytest.fixture(scope="module")
def sure(tmp_path_factory):
    """A daemon whose one model is always right about colour."""
    write_model(pool := tmp_path_factory.mktemp("pool"), "sharp")
    with daemon(pool) as both:
        yield both


def test_a_sweep_reports_speed_accuracy_and_phases_and_sends_feedback(bench, sure, photos, tmp_path):
    server, client = sure
    before = client.status().feedback_count
    flags = "--concurrency", "1,3", "--feedback-rate", 1, "--json", "--plot", tmp_path / "sweep.png"
    points = json.loads(bench("latency", photos, "--target", server.address, *QUICK, *flags).stdout)["points"]
    assert [point["concurrency"] for point in points] == [1, 3]
    for point in points:
        assert point["errors"] == {} and 0 < point["p50_ms"] <= point["p95_ms"] <= point["p99_ms"]
        assert point["accuracy"] == pytest.approx(0.75, abs=3 / point["requests"])
        assert point["server_ms"].keys() == {"queue_ms", "decode_ms", "models_ms", "policy_ms"}
    assert client.status().feedback_count - before == sum(point["requests"] for point in points)
    assert Image.open(tmp_path / "sweep.png").format == "PNG"


def test_a_broken_threshold_sets_the_exit_code_and_says_which(bench, sure, photos):
    gates = "--min-accuracy", 0.95, "--min-throughput", 1000, "--max-p99-ms", 0
    done = bench("latency", photos, "--target", sure[0].address, "--rate", 100, *QUICK, *gates, code=1)
    assert all(word in done.stderr for word in ("accuracy is", "throughput is", "p99 is"))
    assert "photos/s" in done.stdout


def test_errors_are_counted_by_code(bench, sure, tmp_path):
    (tmp_path / "cut.png").write_bytes(encode(Image.effect_noise((64, 64), 50))[:500])
    done = bench("latency", tmp_path, "--target", sure[0].address, "--rate", 40, *QUICK, "--json", code=1)
    (point,) = json.loads(done.stdout)["points"]
    assert point["errors"] == {"INVALID_ARGUMENT": point["requests"]} and point["throughput"] == 0


@needs("openssl")
def test_tls_and_keys_work(bench, pool, photos, tmp_path):
    cert, key, keys = tmp_path / "cert.pem", tmp_path / "cert.key", tmp_path / "keys.toml"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=edged -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    keys.write_text('[[keys]]\nkey = "0123456789abcdef"\nrights = ["infer"]\n')
    with daemon(pool, "--tls-cert", cert, "--tls-key", key, "--api-keys", keys) as (server, _):
        command = "latency", photos, "--target", server.address, "--ca", cert, "--rate", 40, *QUICK
        assert "photos/s" in bench(*command, "--api-key", "0123456789abcdef").stdout
        assert "needs an API key" in bench(*command, code=1).stderr


@pytest.mark.parametrize("text", ["", "0", "1,,2", "1.5", "-1", "four", "9999"])
def test_a_bad_sweep_is_refused_with_an_example(text):
    with pytest.raises(InvalidInputError, match="such as 4 or 1,2,4"):
        sweep("--concurrency", text, int, 512)


def test_photos_are_labelled_by_class_name_or_index_and_clutter_is_skipped(tmp_path):
    for name, colour in {
        "Red/a.JPG": "red",
        "2/deep/b": "blue",
        "other/c.png": "green",
        ".hidden/d.png": "red",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(photo(colour))
    (tmp_path / "Red/notes.txt").write_text("not a photo")
    samples = read_samples(tmp_path, ["red", "green", "blue"], 10)
    assert dict(samples) == {photo("red"): 0, photo("blue"): 2, photo("green"): None} and len(samples) == 3


@pytest.mark.parametrize(("command", "absent"), [([], {"grpc", "numpy"}), (["latency"], {"torch", "onnxruntime"})])
def test_a_command_imports_only_what_it_needs(command, absent):
    words = [sys.executable, "-X", "importtime", "-m", "edged_bench", *command, "--help"]
    report = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in imported and not imported & (absent | {"matplotlib"})


@pytest.mark.parametrize("place", [place for place, _ in _COMMANDS.values()])
def test_every_listed_command_exists(place):
    assert callable(resolve_name(f"edged_bench.{place}"))


def test_shrinking_turns_a_photo_upright_and_never_enlarges_it():
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = encode(Image.new("RGB", (400, 200)), "JPEG", exif=exif)
    assert [Image.open(io.BytesIO(shrink(sideways, side, 80))).size for side in (50, 999)] == [(50, 100), (200, 400)]


def test_upload_compares_shrunk_photos_with_their_originals(bench, sure, photos):
    report = json.loads(bench("upload", photos, "--target", sure[0].address, "--quality", 80, "--json").stdout)
    original, shrunk = report["uploads"]["original"], report["uploads"]["8 px, quality 80"]
    assert shrunk["mean_bytes"] < original["mean_bytes"]
    assert (shrunk["same_answer"], shrunk["accuracy"], report["photos"]) == (1, 0.75, 12)


def test_perf_analyzer_drives_the_daemon_unchanged(sure, photos, peers):
    server, client = sure
    before = client.status().request_count
    speed = perf_analyzer(peers / "perf", server.address, read_samples(photos, None, 3), concurrency=2, seconds=1)
    assert client.status().request_count > before
    assert speed.throughput > 0 and 0 < speed.p50_ms <= speed.p99_ms
