"""`edged-bench race`: edged against other servers, on the same cores and the same photos."""
