"""Learning which models to trust. Plain NumPy: no gRPC, no ONNX, no Pillow, no files."""
