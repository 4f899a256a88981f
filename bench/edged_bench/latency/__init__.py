"""`edged-bench latency`: drives a running daemon with real photos."""
