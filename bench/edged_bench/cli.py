"""`edged-bench`. Only the command that is run is imported, so none waits for another's libraries."""

import sys
from pkgutil import resolve_name

from edged import console

_COMMANDS = {
    "latency": ("latency.command:latency", "Measure a running daemon's throughput, latency and accuracy."),
    "upload": ("upload:upload", "Measure what shrinking photos before upload saves and costs."),
    "race": ("race.command:race", "Race edged against Triton, MLServer and mosec."),
    "crosscheck": ("crosscheck:crosscheck", "Check that `latency` and perf_analyzer agree on one daemon."),
    "record": ("replay.record:record", "Record a pool's outputs on labelled photos."),
    "replay": ("replay.command:replay", "Compare policies on a recording, in seconds."),
    "exits": ("exits:exits", "Measure what early exit saves and loses on a pool."),
    "memory": ("daemon.memory:memory", "Measure what a memory budget saves and costs."),
    "timings": ("daemon.timings:timings", "Time start-up, calls, commands and photo formats."),
    "fleet-cost": ("fleet.cost:fleet_cost", "Measure what --share takes from throughput."),
    "fleet-replay": ("fleet.learning:fleet_replay", "Compare replicas that share with one daemon."),
}


def main() -> None:
    app = console.new_app("Measure edged: a running daemon, its policies, and its peers.")
    app.callback()(lambda: None)
    for name, (place, summary) in _COMMANDS.items():
        command = resolve_name(f"edged_bench.{place}") if sys.argv[1:2] == [name] else lambda: None
        app.command(name, short_help=summary)(command)
    console.run(app)
