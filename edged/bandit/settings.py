"""What an operator can choose about the policy."""

import math

from pydantic import BaseModel, ConfigDict, Field

from edged.bandit.cells import Grid
from edged.bandit.terms import PolicyName


class PolicySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    policy: PolicyName = Field("adaptive", description="How to choose the models for each photo.")
    ensemble_size: int = Field(3, ge=1, le=64, description="The most models that a plan runs: the first paper's B.")
    effort: float = Field(
        1.0, ge=0.01, le=1000, description="Trades speed for accuracy under adaptive: 0.3 is faster, 3 more accurate."
    )
    frozen: bool = Field(False, description="Stop learning and exploring, so that answers repeat.")
    ade_horizon: int = Field(
        4400, ge=1, le=10_000_000, description="The time slots that ade plans for. More make its cells finer."
    )
    ade_features: int = Field(
        1, ge=1, le=3, description="How many of resolution, brightness and contrast, in that order, ade tells apart."
    )

    @property
    def grid(self) -> Grid:
        """Theorem 1's partition, with alpha = 1."""
        return Grid(self.ade_features, math.ceil(self.ade_horizon ** (1 / (3 + self.ade_features))))
