"""The first paper's figures 4 to 6, and accuracy against cost, on one sheet."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, PercentFormatter

from edged_bench.replay.study import Study


def draw(study: Study, path: Path) -> None:
    figure = Figure((11, 7.5), layout="constrained")
    for axes, panel in zip(figure.subplots(2, 2).flat, (_evolution, _regret, _sizes, _costs), strict=True):
        panel(study, axes)
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
        if panel is not _regret:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.savefig(path, dpi=80)


def _evolution(study: Study, axes: Axes) -> None:
    for name, scenario in (study.paper | {"adaptive": study.adaptive}).items():
        right = np.mean([run.right for run in study.runs[scenario]], axis=0)
        requests, shown = np.arange(1, len(right) + 1), slice(len(right) // 50, None)
        axes.plot(requests[shown], (right.cumsum() / requests)[shown], label=name)
    axes.set(title=f"Figure 4: accuracy so far (B = {study.size})", xlabel="requests")


def _regret(study: Study, axes: Axes) -> None:
    for size, (ade, oracle) in study.sizes.items():
        axes.plot((study.runs[oracle][0].right - study.runs[ade][0].right).cumsum(), label=f"B = {size}")
    axes.set(title="Figure 5: ade's regret", xlabel="requests", ylabel="right answers fewer than the oracle")


def _sizes(study: Study, axes: Axes) -> None:
    for name, scenarios in zip(("ade", "oracle"), zip(*study.sizes.values(), strict=True), strict=True):
        axes.plot(list(study.sizes), [study.runs[each][0].right.mean() for each in scenarios], "o-", label=name)
    axes.set(title="Figure 6: accuracy by ensemble size", xlabel="B", xticks=list(study.sizes))


def _costs(study: Study, axes: Axes) -> None:
    lines = {name: [each] for name, each in study.paper.items()} | {"adaptive": list(study.efforts.values())}
    for name, scenarios in lines.items():
        points = ([study.mean(each, figure) for each in scenarios] for figure in ("mean_cost_ms", "accuracy"))
        axes.plot(*points, "o-", label=name)
    _, accuracy, costs_ms = zip(*study.hindsight.cascades(study.size), strict=True)
    axes.plot(costs_ms, accuracy, ":", color="grey", label="fixed cascade, by margin")
    for name, size, marker in (("best single model", 1, "kx"), ("best fixed ensemble", study.size, "k+")):
        fixed = study.hindsight.best_ensemble(size)
        axes.plot(fixed.mean_cost_ms, fixed.accuracy, marker, label=name)
    axes.set(title="Accuracy against cost", xlabel="mean cost, ms", xscale="log")
    axes.xaxis.set_major_formatter(LogFormatter())
    axes.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
