"""All that `adaptive` has decided at one moment, so that a request has only to look it up."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from edged.bandit.audits import read_evidence
from edged.bandit.calibration import Calibration
from edged.bandit.cells import CELLS
from edged.bandit.lattice import lattice_of
from edged.bandit.plan import Leg, Route
from edged.bandit.planner import Frontier
from edged.bandit.policy import Setup
from edged.bandit.terms import Floats, Reason
from edged.bandit.tilts import read_tilts
from edged.bandit.trust import TRIAL_AUDITS, Trust

NO_VOTE = 1e-6

# What each divides the effort by.
_PRESSURES = ((1, Reason.CONFIDENT), (3, Reason.LOAD), (8, Reason.LOAD), (20, Reason.LOAD))
_TRIAL_GUESTS, _GUESTS = 10, 4  # Models from off the panel in one audit: while some are on trial, and after.
# Audits take this much compute for each unit that plans take: the most, at first, and the least, for ever.
_MOST_SPEND, _LEAST_SPEND = 2, 0.02
# Audits take as much compute as plans do at this many, times the root of the panel's size, if each costs as many
# plans as is usual. Cheaper audits go on for longer.
_ENOUGH_AUDITS, _USUAL_PLANS = 52, 10


class Playbook:
    """The plans are searched for when first asked for, which teaching never does."""

    def __init__(self, setup: Setup, live_costs_ms: list[float], benched: tuple[str, ...], last: Self | None) -> None:
        self._setup, self._live_costs_ms, self.benched = setup, live_costs_ms, benched
        self.trust, self.calibration = Trust(setup), Calibration(setup)
        self._tilts = read_tilts(setup, self.calibration.fairness)
        costs_ms: Floats = np.maximum(live_costs_ms, 1e-6)
        self.costs_ms: Floats = self.trust.lasting_costs_ms(costs_ms) if setup.settings.frozen else costs_ms
        audits = self.trust.audits.sum(axis=0)

        # Each panel has tables of its own, so a large pool changes its panel only as its audits double.
        self._epoch: int = int(math.log2(1 + audits.sum() / len(audits)))
        if last and (last._epoch, last.benched) == (self._epoch, benched):
            self._panel: dict[str, int] = last._panel
        else:
            self._panel = dict(self.trust.panel([m for m in setup.models if m not in benched], self.costs_ms))
        self._steps = [step for model in self._panel for step in setup.stages[model]]
        others = [model for model in setup.models if model not in self._panel]
        others.sort(key=lambda model: (model not in benched, audits[setup.stages[model][0]]))
        self._on_trial = audits.min() < TRIAL_AUDITS
        guests = others[: _TRIAL_GUESTS if self._on_trial else _GUESTS]
        self._guests = [step for model in guests for step in setup.stages[model]]
        self._others = [step for model in others for step in setup.stages[model]]
        self.experience = float(audits[self._steps].min())
        starts = sorted((setup.stages[model][0] for model in self._panel), key=self.costs_ms.__getitem__)
        self._cheapest = starts[:2]

    @cached_property
    def routes(self) -> list[list[Route]]:
        """By pressure and cell."""
        routes = []
        for haste, early in _PRESSURES:
            price = self._frontier.choose(haste)
            routes.append([self._route(cell, price, early) for cell in range(CELLS)])
        return routes

    @cached_property
    def audit_rates(self) -> list[float]:
        """By cell, for doubtful photos. They fall with the audits that the tables hold, whoever made them."""
        if len(self._setup.steps) == 1:
            return [0.0] * CELLS
        here = self.trust.audits[:, self._steps].min(axis=1)
        held = 1 + self.experience + np.minimum(here * 3 - self.experience, 0) / 3
        held /= 1 + self.trust.moved[self._steps].var()  # Labels have shown that they were judged amiss.
        dearness = self.costs_ms[self._steps].sum() / (_USUAL_PLANS * self._plan_ms)
        need = (_ENOUGH_AUDITS * math.sqrt(len(self._steps) / dearness) / held) ** 3
        spend = np.clip(need, 1 if self._on_trial else _LEAST_SPEND, _MOST_SPEND)
        rates: list[float] = (2.5 * spend * self._plan_ms / self.costs_ms[self._steps + self._guests].sum()).tolist()
        return rates

    def audit(self, cell: int, reason: Reason, weight: float) -> Route:
        """One that the caller asked for runs every model. Others run the panel and some guests."""
        steps = self._steps + (self._others if reason is Reason.ASKED else self._guests)
        legs = [self._leg(cell, step) for step in steps]
        return Route(legs, self._live_costs_ms, reason, weight=weight, panel=self._panel)

    def witness(self, first: int) -> int | None:
        """The cheapest step that can check a plan's first."""
        return next((step for step in self._cheapest if step != first), None)

    def cost_ratio(self, step: int) -> float:
        """How many runs of the step cost what the mean plan does."""
        return self._plan_ms / self.costs_ms.item(step)

    @cached_property
    def _frontier(self) -> Frontier:
        lattice = lattice_of(tuple(self._panel.items()), min(self._setup.ensemble_size, len(self._panel)))
        evidence = read_evidence(self._setup, lattice, self.calibration.fairness)
        # With no labels, every disagreement with the jury counts against a plan, even where the jury is wrong.
        credit = 1 - 0.2 / (1 + max(self.calibration.labels.sum(), 0) / 200)
        return Frontier(lattice, evidence, self.costs_ms[self._steps], credit * self._setup.settings.effort)

    @cached_property
    def _plan_ms(self) -> float:
        return self._frontier.cost_ms.item(self._frontier.choose(1))

    def _leg(self, cell: int, step: int, enough: float = math.inf) -> Leg:
        vote = NO_VOTE if self._setup.steps[step].model in self.benched else self.trust.votes.item(cell, step)
        return Leg(step, vote, enough, None if self._tilts is None else self._tilts[step, cell])

    def _route(self, cell: int, price: int, early: Reason) -> Route:
        legs = [self._leg(cell, self._steps[step], enough) for step, enough in self._frontier.chain(cell, price)]
        return Route(legs, self._live_costs_ms, Reason.COMPLETE if early is Reason.CONFIDENT else early, early)
