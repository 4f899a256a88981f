"""The options of every command that calls a daemon."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from edged.client import DEFAULT_TARGET, Access, Client

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Connection(NamedTuple):
    target: str
    access: Access
    wait_s: float = 0

    def client(self) -> Client:
        client = Client(self.target, self.access)
        if self.wait_s > 0:
            client.wait_until_ready(self.wait_s)
        return client


def _option(name: str, description: str) -> Any:
    flag = f"--{name.replace('_', '-')}"
    return typer.Option(flag, help=description, envvar=f"EDGED_{name.upper()}", rich_help_panel="Connection")


def _connection(
    target: Annotated[str, _option("target", "The daemon's HOST:PORT.")] = DEFAULT_TARGET,
    api_key: Annotated[str | None, _option("api_key", "Prefer the variable: other users can see flags.")] = None,
    tls: Annotated[bool, _option("tls", "Use TLS, trusting the public authorities.")] = False,
    ca: Annotated[Path | None, _option("ca", "Use TLS, trusting this certificate.")] = None,
    cert: Annotated[Path | None, _option("cert", "Your certificate, for mutual TLS.")] = None,
    cert_key: Annotated[Path | None, _option("cert_key", "Its private key.")] = None,
    wait_s: Annotated[int, _option("wait_s", "How long to wait for a daemon that is starting.")] = 0,
) -> Connection:
    return Connection(target, Access(api_key, tls, ca, cert, cert_key), wait_s)


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the connection options, which it receives as its first argument: a `Connection`."""
    shared = inspect.signature(_connection).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        command(_connection(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [*own, *shared.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
