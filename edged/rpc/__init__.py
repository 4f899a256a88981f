"""gRPC in, plain values out."""
