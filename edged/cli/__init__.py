"""The `edged` command."""

import os

# Read when their libraries load. The daemon's own threads fill the cores, and gRPC's lines name clients' addresses.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def main() -> None:
    from edged import console
    from edged.cli import inspecting, operating, teaching

    app = console.new_app("Serve image classifiers, and learn from feedback which to trust for which photos.")
    passes_flags_on = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(context_settings=passes_flags_on, add_help_option=False)(operating.serve)
    for command in (
        teaching.classify,
        teaching.feedback,
        teaching.teach,
        inspecting.status,
        inspecting.explain,
        inspecting.describe,
        operating.check,
        operating.backup,
    ):
        app.command()(command)
    console.run(app)
