"""ONNX Runtime sessions: opening, caching, residency and batching."""
