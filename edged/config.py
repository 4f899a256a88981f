"""Every setting of `edged serve`, declared once. A flag beats the environment, which beats the TOML file."""

import ipaddress
import os
import re
import socket
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, ByteSize, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, CliPositionalArg, CliSettingsSource, EnvSettingsSource, SettingsConfigDict

from edged.bandit import PolicySettings
from edged.card import describe
from edged.client import DEFAULT_TARGET
from edged.errors import InvalidInputError
from edged.imaging import MAX_PIXELS


class Address(NamedTuple):
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if self.ip.version == 6 else f"{self.ip}:{self.port}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """One IP address, even for a name with two: gRPC would settle for either, beside another daemon."""
        host, _, port = text.strip().rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise ValueError(f"expected HOST:PORT, such as {DEFAULT_TARGET}, but got {text!r}")
        try:
            found = min(socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM))
        except OSError as error:
            raise ValueError(f"cannot resolve {host!r}: {error.strerror}") from None
        return cls(ipaddress.ip_address(found[4][0]), int(port))


def _plain_size(size: object) -> object:
    """Pydantic reads as far as it can, so 1,500MB would be one byte."""
    if isinstance(size, str) and not re.fullmatch(r"\s*\d*\.?\d+\s*[A-Za-z]*\s*", size):
        raise ValueError(f"expected a size such as 300MB or 1.5GB, but got {size!r}")
    return size


_Bytes = Annotated[ByteSize, BeforeValidator(_plain_size)]
_Path = Annotated[Path, BeforeValidator(lambda path: Path(path).expanduser() if isinstance(path, str) else path)]


class Settings(PolicySettings, BaseSettings):
    """Serve a pool of classifiers over gRPC. Each flag is also a variable, EDGED_NAME, and a key of the TOML file."""

    model_config = SettingsConfigDict(env_prefix="EDGED_", env_ignore_empty=True, frozen=True, extra="forbid")

    pool: CliPositionalArg[_Path | None] = Field(None, description="The folder of models.")
    config: _Path | None = Field(None, description="A TOML file of settings. Its paths are relative to it.")
    state: _Path | None = Field(None, description="Where to keep what is learned. By default POOL.state.")
    listen: str = Field(DEFAULT_TARGET, description="HOST:PORT. Port 0 takes a free one.")
    metrics_listen: str | None = Field(None, description="HOST:PORT for Prometheus metrics.")
    share: SecretStr | None = Field(None, description="redis:// or rediss:// URL of the fleet's store.")

    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto takes a GPU if one works.")
    residency: Literal["resident", "lazy"] = Field("resident", description="lazy keeps only B models in memory.")
    memory_budget: _Bytes | None = Field(None, gt=0, description="Keep this much of the models in memory: 300MB.")
    workers: int | None = Field(None, ge=1, le=1024, description="Photos in work at once. By default, one a core.")
    max_batch: int | None = Field(None, ge=1, le=1024, description="By default 1 on the CPU, and 16 on a GPU.")
    poll_s: float = Field(1, ge=0.01, le=3600, description="How often to look for changed models and keys.")
    drain_s: float = Field(20, ge=0, le=3600, description="How long calls may take to finish after SIGTERM.")

    max_image_bytes: _Bytes = Field(ByteSize(64_000_000), gt=0, le=10**9, description="The largest photo.")
    max_image_pixels: int = Field(MAX_PIXELS, ge=1, lt=2**32, description="The most pixels in a photo.")
    queue_size: int | None = Field(None, ge=1, description="Photos that may wait. By default, 32 a core.")
    queue_bytes: _Bytes = Field(ByteSize(128_000_000), gt=0, description="Bytes of photos that may wait.")
    max_uploads: int = Field(256, ge=1, description="Photos that may be arriving at once.")
    upload_bytes: _Bytes = Field(ByteSize(400_000_000), gt=0, description="How far memory may grow while they do.")
    ticket_days: float = Field(30, gt=0, le=3650, description="How long a ticket takes feedback.")
    max_feedback: int = Field(5_000_000, ge=1, description="Feedback kept to tell repeats. Older tickets expire.")

    tls_cert: _Path | None = Field(None, description="The daemon's certificate chain, PEM. Turns TLS on.")
    tls_key: _Path | None = Field(None, description="Its private key.")
    client_ca: _Path | None = Field(None, description="Accept only clients with a certificate from this authority.")
    api_keys: _Path | None = Field(None, description="A TOML file of API keys and their rights.")
    insecure: bool = Field(False, description="Listen beyond loopback without protection.")

    @property
    def pool_folder(self) -> Path:
        if self.pool is None:
            raise InvalidInputError("name the pool: edged serve POOL")
        return self.pool.absolute()

    @property
    def state_folder(self) -> Path:
        """Beside the pool and not in it, where syncing the pool would copy its key or delete its labels."""
        return self.state or Path(f"{os.path.normpath(self.pool_folder)}.state")

    @model_validator(mode="after")
    def _is_protected(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.client_ca and not self.tls_cert):
            raise ValueError("--tls-cert and --tls-key go together, and --client-ca needs both")
        protected = self.tls_cert and (self.client_ca or self.api_keys)
        if not (Address.parse(self.listen).ip.is_loopback or protected or self.insecure):
            raise ValueError(
                f"{self.listen} is beyond loopback: add --tls-cert and --tls-key with --api-keys or --client-ca, "
                "or say --insecure"
            )
        if self.metrics_listen and not (Address.parse(self.metrics_listen).ip.is_loopback or self.insecure):
            raise ValueError(f"metrics take no key, so serving them on {self.metrics_listen} needs --insecure")
        return self


def load_settings(arguments: list[str]) -> Settings:
    flags: CliSettingsSource[Any] = CliSettingsSource(
        Settings, cli_prog_name="edged serve", cli_kebab_case=True, cli_implicit_flags=True, cli_hide_none_type=True
    )
    given = EnvSettingsSource(Settings)() | flags(args=arguments)()
    saved = _read_file(Path(given["config"]).expanduser()) if given.get("config") else {}
    try:
        return Settings(**saved | given)
    except ValidationError as error:
        raise InvalidInputError(f"bad settings: {describe(error)}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = re.sub(r"\(['\"].*?,?\) ", "a name ", str(error))  # The name that it quotes may be a secret.
        raise InvalidInputError(f"cannot read {path} as UTF-8 TOML: {reason}") from None


def _read_file(path: Path) -> dict[str, Any]:
    written = read_toml(path)
    saved = {key.replace("-", "_").lower(): value for key, value in written.items()}
    if len(saved) < len(written):
        raise InvalidInputError(f"{path} has one setting twice, spelt two ways: keep one")
    for key, value in saved.items():
        if key not in Settings.model_fields:
            raise InvalidInputError(f"{path} has no setting {key!r}: `edged serve --help` lists them")
        if isinstance(value, str) and _Path in get_args(Settings.model_fields[key].annotation):
            saved[key] = path.parent / Path(value).expanduser()
    return saved
