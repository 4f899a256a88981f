"""Raw BYTES tensors of the Open Inference Protocol: each element is a 4-byte little-endian length, then its bytes."""

from collections.abc import Iterable

from edged.errors import InvalidInputError

_PREFIX = 4


def pack_bytes(elements: Iterable[bytes]) -> bytes:
    return b"".join(len(element).to_bytes(_PREFIX, "little") + element for element in elements)


def only_element(raw: bytes) -> bytes:
    """What a tensor of one element holds."""
    if int.from_bytes(raw[:_PREFIX], "little") != len(raw) - _PREFIX:
        raise InvalidInputError(
            f"the {len(raw):,} raw bytes are not one BYTES element: send a 4-byte little-endian length, then the photo"
        )
    return raw[_PREFIX:]
