"""Keys and certificates."""

import datetime
import ipaddress

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from kit import daemon, edged, eventually, photo

from edged import Access, Client
from edged.errors import EdgedError, ForbiddenError, InvalidInputError, UnauthenticatedError, UnavailableError
from edged.rpc.access import ApiKeys
from edged.v1 import edged_pb2 as pb

KEYS = {right: f"secret-{right}-0123456789" for right in ("infer", "feedback", "admin")}
RIGHTS = {"Infer": "infer", "Feedback": "feedback", "Status": "admin", "Explain": "admin", "Describe": None}


def write_keys(path, keys=KEYS):
    path.write_text("".join(f'[[keys]]\nkey = "{key}"\nrights = ["{right}"]\n' for right, key in keys.items()))
    return path


def calls(client, ticket):
    found = {
        "Infer": lambda: client.infer(photo()),
        "Feedback": lambda: client.feedback(ticket, "red"),
        "Status": client.status,
        "Explain": lambda: client.explain(ticket),
        "Describe": client.describe,
    }
    assert set(found) == set(pb.DESCRIPTOR.services_by_name["EdgedService"].methods_by_name)
    return found


def outcomes(address, access, ticket):
    """Each RPC's error, or None."""
    found = {}
    with Client(address, access, timeout_s=20) as client:
        for name, call in calls(client, ticket).items():
            try:
                call()
                found[name] = None
            except EdgedError as error:
                found[name] = type(error)
    return found


def issue(folder, name, authority=None):
    """Write NAME.pem and NAME.key, signed by `authority` or else by itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer, signer = authority or (subject, key)
    day = datetime.timedelta(1)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=not authority, path_length=None), critical=True)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    certificate = builder.add_extension(loopback, critical=False).sign(signer, hashes.SHA256())
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


def test_each_rpc_needs_a_key_with_its_right(pool, tmp_path):
    with daemon(pool, "--api-keys", write_keys(tmp_path / "keys.toml"), access=Access(KEYS["infer"])) as (
        server,
        client,
    ):
        ticket = client.infer(photo()).ticket
        for key in (None, "not-a-key-0123456789"):
            assert set(outcomes(server.address, Access(key), ticket).values()) == {UnauthenticatedError}
        for right, key in KEYS.items():
            expected = {name: None if needed in (right, None) else ForbiddenError for name, needed in RIGHTS.items()}
            assert outcomes(server.address, Access(key), ticket) == expected
        with pytest.raises(ForbiddenError, match="admin"):
            client.infer(photo(), audit=True)

        assert health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest()).status
        listing = reflection_pb2.ServerReflectionRequest(list_services="")
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            next(reflection_pb2_grpc.ServerReflectionStub(client.channel).ServerReflectionInfo(iter([listing])))
        assert edged("status", "--target", server.address, "--api-key", KEYS["admin"]).returncode == 0
    assert "0123456789" not in server.log.text


def test_keys_change_without_a_restart_and_a_broken_file_changes_nothing(pool, tmp_path):
    keys, new = write_keys(tmp_path / "keys.toml"), Access("another-0123456789")
    with daemon(pool, "--api-keys", keys) as (server, _):
        write_keys(keys, {"admin": new.api_key})
        eventually(lambda: outcomes(server.address, new, "")["Status"] is None)
        assert outcomes(server.address, Access(KEYS["admin"]), "")["Status"] is UnauthenticatedError
        keys.write_text(f'[[keys]]\nkey = "{KEYS["infer"]}"\nrights = ["everything"]\n')
        assert server.log.wait_for("problem")["subject"] == "API keys"
        assert outcomes(server.address, new, "")["Status"] is None
    assert "0123456789" not in server.log.text


@pytest.mark.parametrize(
    "text",
    [
        'secret-0123456789 = ["infer"]',
        '[[keys]]\nkey = secret-0123456789\nrights = ["infer"]',
        '[[keys]]\nkey = "secret 0123456789"\nrights = ["infer"]',
        '[[keys]]\nkey = "0123456789"\nrights = ["infer"]',
        '[[keys]]\nkey = "secret-0123456789"\nrights = []\n' * 2,
        "[secret-0123456789]\n" * 2,
    ],
)
def test_a_bad_key_file_is_refused_without_quoting_the_key(tmp_path, text):
    (tmp_path / "keys.toml").write_text(text)
    with pytest.raises(InvalidInputError, match=r"keys\.toml") as caught:
        ApiKeys(tmp_path / "keys.toml")
    assert "0123456789" not in str(caught.value)


def test_each_rpc_needs_the_right_certificate_and_certificates_change_without_a_restart(pool, tmp_path):
    ours, theirs = issue(tmp_path, "ours"), issue(tmp_path, "theirs")
    for name, authority in (("server", ours), ("phone", ours), ("stranger", theirs)):
        issue(tmp_path, name, authority)

    def access(trusted, name=None):
        own = {"cert": tmp_path / f"{name}.pem", "cert_key": tmp_path / f"{name}.key"} if name else {}
        return Access(ca=tmp_path / f"{trusted}.pem", **own)

    flags = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"]
    with daemon(pool, *flags, "--client-ca", tmp_path / "ours.pem", access=access("ours", "phone")) as (server, client):
        ticket = client.infer(photo()).ticket

        def errors(given):
            return set(outcomes(server.address, given, ticket).values())

        assert errors(access("ours", "phone")) == {None}
        for wrong in (Access(), access("ours"), access("ours", "stranger"), access("theirs", "phone")):
            assert errors(wrong) == {UnavailableError}

        issue(tmp_path, "server", theirs)
        eventually(lambda: errors(access("theirs", "phone")) == {None})
        assert client.infer(photo()).ticket
    assert server.log.text.count("127.0.0.1") == 1  # Its own address, and no client's.
