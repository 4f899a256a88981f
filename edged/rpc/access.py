"""Who may call: TLS certificates, and API keys with rights. Both follow their files without a restart."""

import hashlib
import ssl
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import grpc
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edged.card import describe
from edged.config import read_toml
from edged.disk import fingerprint
from edged.errors import ForbiddenError, InvalidInputError, UnauthenticatedError

Right = Literal["infer", "feedback", "admin"]
T = TypeVar("T")


class Followed(Generic[T]):
    """What some files hold. If they change for the worse, `refresh` raises and the last good value stays."""

    def __init__(self, paths: Iterable[Path | None], read: Callable[[], T]) -> None:
        self._paths, self._read = [path for path in paths if path], read
        self._seen = fingerprint(self._paths)
        self.value = read()

    def refresh(self) -> None:
        found = fingerprint(self._paths)
        if found != self._seen:
            self.value = self._read()
            self._seen = found


class _Key(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: str = ""  # For the operator's own use.
    key: str = Field(min_length=16, pattern=r"^[!-~]+$")
    rights: frozenset[Right]


class _KeyFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[_Key] = []


class ApiKeys(Followed[dict[bytes, frozenset[Right]]]):
    """Rights by the hash of each key, so that the time a lookup takes tells nothing about the keys."""

    def __init__(self, path: Path) -> None:
        super().__init__([path], lambda: _read_keys(path))

    def demand(self, metadata: Iterable[Any] | None, right: Right | None) -> None:
        """A `right` of None takes any valid key."""
        sent = next((str(value) for name, value in metadata or () if name == "authorization"), "")
        scheme, _, key = sent.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("this call needs an API key: send the metadata `authorization: Bearer KEY`")
        rights = self.value.get(_digest(key.strip()))
        if rights is None:
            raise UnauthenticatedError("the API key is not one that this daemon knows")
        if right and right not in rights:
            raise ForbiddenError(f"this call needs the {right} right, and the API key has {sorted(rights)}")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _read_keys(path: Path) -> dict[bytes, frozenset[Right]]:
    try:
        keys = _KeyFile.model_validate(read_toml(path)).keys
    except ValidationError as error:
        if any(item["type"] == "extra_forbidden" for item in error.errors()):  # The stray name may be a key.
            raise InvalidInputError(f"{path} may hold only [[keys]] tables, with name, key and rights") from None
        raise InvalidInputError(f"{path} is not a valid key file: {describe(error)}") from None
    rights = {_digest(entry.key): entry.rights for entry in keys}
    if len(rights) < len(keys):
        raise InvalidInputError(f"{path} lists one key twice: give it one table, with all its rights")
    return rights


class Certificates(Followed[grpc.ServerCertificateConfiguration]):
    """New connections get the current files. Open ones keep what they were made with."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        super().__init__([cert, key, client_ca], lambda: _read_certificates(cert, key, client_ca))
        self._mutual = client_ca is not None
        self._in_use = self.value

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(self.value, self._fetch, self._mutual)

    def _fetch(self) -> Any:
        before, self._in_use = self._in_use, self.value
        return None if before is self._in_use else self._in_use


def _read_certificates(cert: Path, key: Path, client_ca: Path | None) -> grpc.ServerCertificateConfiguration:
    try:  # gRPC accepts anything here, and then fails every handshake.
        check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        check.load_cert_chain(cert, key, password="")
        if client_ca:
            check.load_verify_locations(client_ca)
        pair = key.read_bytes(), cert.read_bytes()
        return grpc.ssl_server_certificate_configuration([pair], client_ca.read_bytes() if client_ca else None)
    except OSError as error:
        files = ", ".join(str(path) for path in (cert, key, client_ca) if path)
        raise InvalidInputError(f"{files} must be PEM files, with a matching key and no passphrase: {error}") from None
