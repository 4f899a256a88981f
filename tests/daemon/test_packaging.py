"""What is built and installed."""

import shutil
import subprocess
import sys
import zipfile

from grpc_tools import protoc
from kit import REPO, best, photo

from edged import Client
from edged_bench.launch import running


def test_the_committed_stubs_are_those_of_the_protos(tmp_path):
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    assert protoc.main(["protoc", f"-I{REPO}/protos", *outputs, *map(str, REPO.glob("protos/**/*.proto"))]) == 0
    stubs = list(REPO.glob("edged/v1/*_pb2*"))
    assert len(stubs) == 5
    for stub in stubs:
        assert stub.read_text() == (tmp_path / stub.relative_to(REPO)).read_text(), "run `make stubs`"


# The wheel's own code, where no extra's package can be imported.
PLAIN_INSTALL = """
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "timm", "transformers", "onnxscript", "matplotlib", "redis"]))
import edged.cli
assert "unpacked" in edged.cli.__file__
edged.cli.main()
"""


def test_the_wheel_serves_without_any_extra(pool, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(REPO, source, ignore=shutil.ignore_patterns(".*", "demo", "build", "*.egg-info", "__pycache__"))
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert all(name.startswith("edged") for name in wheel.namelist())
        wheel.extractall(tmp_path / "unpacked")
    command = [sys.executable, "-P", "-c", PLAIN_INSTALL, "serve", pool, "--listen", "127.0.0.1:0"]
    with (
        running(command, {"PYTHONPATH": str(tmp_path / "unpacked")}) as (_, log),
        Client(log.wait_for("serving")["address"]) as client,
    ):
        assert best(client.infer(photo("blue", kind="JPEG"))) == "blue"
