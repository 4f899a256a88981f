"""Raw BYTES tensors of the Open Inference Protocol: each element is a 4-byte little-endian length, then its bytes."""

from collections.abc import Iterable


def pack_bytes(elements: Iterable[bytes]) -> bytes:
    return b"".join(len(element).to_bytes(4, "little") + element for element in elements)
