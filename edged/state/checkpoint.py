"""The counter tables in one file, which is mapped copy-on-write and only ever replaced whole.

Layout: the SHA-256 of all that follows; the header's length, 8 bytes little-endian; the header, JSON padded to a
multiple of 8 bytes; then each table's float64 values, in the header's order.
"""

import hashlib
import json
import math
import mmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edged.bandit.counters import Counts, Table, Tables

_DIGEST_END, _LENGTH_END = 32, 40


class Checkpoint(NamedTuple):
    tables: Tables
    sequence: int  # The last entry of the feedback log that the tables include.


def encode(checkpoint: Checkpoint) -> bytes:
    index = [[*table, counts.period] for table, counts in checkpoint.tables.items()]
    header = json.dumps({"sequence": checkpoint.sequence, "tables": index}).encode()
    header += b" " * (-len(header) % 8)
    values = [counts.values.astype("<f8", copy=False).tobytes() for counts in checkpoint.tables.values()]
    body = b"".join([len(header).to_bytes(8, "little"), header, *values])
    return hashlib.sha256(body).digest() + body


def decode(data: bytes | mmap.mmap) -> Checkpoint:
    """Tables that are views of `data`. Raises ValueError if it is damaged."""
    if hashlib.sha256(memoryview(data)[_DIGEST_END:]).digest() != data[:_DIGEST_END]:
        raise ValueError("its checksum does not match")
    offset = _LENGTH_END + int.from_bytes(data[_DIGEST_END:_LENGTH_END], "little")
    tables = {}
    try:
        header = json.loads(data[_LENGTH_END:offset])
        for name, shape, half_life, period in header["tables"]:
            values = np.frombuffer(data, "<f8", math.prod(shape), offset).reshape(shape)
            tables[Table(name, tuple(shape), half_life)] = Counts(values, int(period))
            offset += values.nbytes
        return Checkpoint(tables, int(header["sequence"]))
    except (TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ValueError(f"its header is malformed: {error!r}") from None


def map_file(path: Path) -> Checkpoint:
    """Writes to the tables go to private pages, never to the file, so neither a crash nor a full disk can tear it."""
    with path.open("rb") as file:
        return decode(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
