"""`edged-bench`."""

from edged import console
from edged_bench.latency.command import latency

app = console.new_app("Measure edged: a running daemon, its policies, and its peers.")
app.callback()(lambda: None)
for command in (latency,):
    app.command()(command)


def main() -> None:
    console.run(app)
