"""Learning which models to trust. Plain NumPy: no gRPC, no ONNX, no Pillow, no files."""

from edged.bandit.bandit import Bandit, lessons
from edged.bandit.cells import Context
from edged.bandit.counters import Counters, Increment
from edged.bandit.plan import Plan
from edged.bandit.settings import PolicySettings
from edged.bandit.terms import CellReport, Outcome, PolicyName, Reason, Report, Said, Step, Trace, Verdict
from edged.bandit.tickets import Ticket, key_id, pack, seal, unpack, unseal

__all__ = [
    "Bandit",
    "CellReport",
    "Context",
    "Counters",
    "Increment",
    "Outcome",
    "Plan",
    "PolicyName",
    "PolicySettings",
    "Reason",
    "Report",
    "Said",
    "Step",
    "Ticket",
    "Trace",
    "Verdict",
    "key_id",
    "lessons",
    "pack",
    "seal",
    "unpack",
    "unseal",
]
