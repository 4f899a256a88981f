"""A gRPC daemon that learns which image classifiers to trust for which photos."""

import os

# ONNX Runtime reads this once, on import. edged sends nothing anywhere.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
