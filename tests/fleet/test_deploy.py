"""Each deployment file passes its own checker, offline, and each checker is shown to refuse a broken copy."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from kit import COLOURS, REPO, needs, photo

from edged.config import load_settings
from edged_bench.fleet.valkey import free_port

DEPLOY = REPO / "deploy"
SCRIPTS = Path(sys.executable).parent


def checked(name, command, right, wrong):
    return pytest.param(name, command.split(), right, wrong, marks=needs(command.split()[0]), id=name)


@pytest.mark.parametrize(
    ("name", "command", "right", "wrong"),
    [
        checked("Dockerfile", "dockerfile-utils lint", "EXPOSE 50051", "EXPOSE grpc"),
        checked("export-and-gate.yml", "actionlint", "runs-on:", "runs-in:"),
        checked("haproxy.cfg", "haproxy -c -q -dW -f", "roundrobin", "roundrobot"),
        checked("edged.service", "systemd-analyze verify --man=no", "ProtectHome=", "ProtectHouse="),
    ],
)
def test_a_file_passes_its_checker(tmp_path, name, command, right, wrong):
    def complaints(text):
        (tmp_path / name).write_text(text.replace("/opt/edged/bin/edged", str(SCRIPTS / "edged")))
        done = subprocess.run([*command, tmp_path / name], capture_output=True, text=True, check=False)
        return done.stdout + done.stderr or done.returncode

    text = (DEPLOY / name).read_text()
    assert not complaints(text)
    assert complaints(text.replace(right, wrong))


def documents(name):
    return list(pytest.importorskip("yaml").safe_load_all((DEPLOY / name).read_text()))


def image():
    """The last of each instruction."""
    return dict(re.findall(r"^([A-Z]+) (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE))


def test_the_manifest_matches_the_kubernetes_schemas():
    schemas = pytest.importorskip("kubernetes_validate")
    manifest = documents("kubernetes.yaml")
    for resource in manifest:
        schemas.validate(resource, "1.33", strict=True)
    with pytest.raises(schemas.ValidationError):
        schemas.validate(json.loads(json.dumps(manifest[0]).replace('"grpc":', '"gRPC":')), "1.33", strict=True)


def test_the_image_and_the_manifest_give_the_daemon_settings_that_it_accepts(monkeypatch):
    instructions, pod = image(), documents("kubernetes.yaml")[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    for pair in instructions["ENV"].split():
        monkeypatch.setenv(*pair.split("="))
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable.get("value", ""))
    settings = load_settings([*json.loads(instructions["ENTRYPOINT"])[2:], *container["args"]])

    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    assert (settings.pool, settings.state.parent) == (mounts["pool"], mounts["state"])
    assert settings.api_keys.parent == mounts["secrets"]
    assert settings.share
    ports = {container[f"{probe}Probe"]["grpc"]["port"] for probe in ("startup", "readiness", "liveness")}
    assert [f"0.0.0.0:{port}" for port in ports] == [settings.listen]
    assert int(instructions["USER"].split(":")[0]) == pod["securityContext"]["runAsUser"] > 0


@pytest.mark.parametrize(("mislabelled", "status"), [(False, 0), (True, 1)])
def test_the_workflows_gate_passes_only_an_accurate_pool(pool, tmp_path, mislabelled, status):
    (workflow,) = documents("export-and-gate.yml")
    (script,) = (step["run"] for step in workflow["jobs"]["gate"]["steps"] if step.get("name") == "Gate")
    for index, colour in enumerate(COLOURS):
        (folder := tmp_path / workflow["env"]["TEST_PHOTOS"] / colour).mkdir(parents=True)
        (folder / "photo.png").write_bytes(photo(COLOURS[index - mislabelled]))
    address = f"127.0.0.1:{free_port()}"
    ours = {"EDGED_LISTEN": address, "EDGED_TARGET": address, "EDGED_POLICY": "all", "MAX_P99_MS": "60000"}
    env = os.environ | workflow["env"] | ours | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}"}
    command = ["bash", "-ec", script.replace("latency", "latency --seconds 0.3 --warmup-s 0")]
    done = subprocess.run(command, cwd=pool.parent, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, "failed: " in done.stderr) == (status, mislabelled), done.stderr
