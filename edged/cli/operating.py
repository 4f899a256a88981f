"""The commands that work on files. Each imports what it needs, so that the others start quickly."""

import json
from pathlib import Path
from typing import Annotated

import typer

from edged.cli.options import Json
from edged.console import out, printable


def serve(context: typer.Context) -> None:
    """Serve a pool of classifiers over gRPC."""
    import uvloop

    from edged import daemon, logs
    from edged.config import load_settings

    settings = load_settings(context.args)
    logs.configure()
    uvloop.run(daemon.serve(settings))


def check(pool: Annotated[Path, typer.Argument(help="The folder of models.")], as_json: Json = False) -> None:
    """Report every problem of a pool, without serving it. Exits 1 if there is any."""
    from edged.checkup import check_pool

    findings = check_pool(pool)
    sound = not any(finding.problems for finding in findings)
    if as_json:
        print(json.dumps({"ok": sound, "models": [finding._asdict() for finding in findings]}))
    else:
        for finding in findings:
            out.print(printable(f"{finding.name}: {finding.summary}"), soft_wrap=True)
            for problem in finding.problems:
                out.print(printable(f"  problem: {problem}"), style="red", soft_wrap=True)
    raise typer.Exit(0 if sound else 1)


def backup(
    state: Annotated[Path, typer.Argument(help="The daemon's state folder, by default POOL.state.")],
    destination: Annotated[Path, typer.Argument(help="A new folder.")],
) -> None:
    """Snapshot what a daemon has learned, while it runs. To restore, serve with the snapshot as --state."""
    from edged.state.folder import StateFolder

    StateFolder(state).back_up(destination)
    out.print(
        printable(f"Saved {state} as {destination}. It holds the ticket key, so keep it private."), soft_wrap=True
    )
