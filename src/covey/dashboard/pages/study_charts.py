"""The charts of a study. A trace's `customdata` has the trial of each point, or its `meta` that of a whole line."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from covey.dashboard import charts
from covey.dashboard.charts import Chart, Curve, Trace
from covey.dashboard.labels import short_labels
from covey.dashboard.rendering import link
from covey.dashboard.scales import Kind, Scale
from covey.studies.ops.views import Score, Timed
from covey.studies.parameters import Choice, Parameter
from covey.studies.records import STATUSES, TrialRecord, ranked
from covey.studies.space import is_finite
from covey.studies.spec import Objective, Spec
from covey.wording.words import assignments, brief

MOST_LINES = 200  # in parallel coordinates
SHADES = 5  # from `--shade-0`, the best fifth of the trials, to the worst
MOST_TICKS = 8
AXIS_WIDTH = 80  # pixels, at least; on a phone the chart scrolls
# The colour and symbol of each group of dots, in the order in which they are drawn.
LOOKS = {
    "excluded": ("--cancelled", "circle-open"),
    "infeasible": ("--failed", "circle-open"),
    "off the scale": ("--failed", "diamond-tall"),
    "stopped": ("--stopped", "x"),
    "done": ("--done", "circle"),
}


class Followed(NamedTuple):
    trial: TrialRecord
    curve: Curve
    attempt_starts: Mapping[int, float]


def opens(study: str) -> str:
    """The address of a trial, but for its number."""
    return link("task", run=study) + "&trial="


def plottable(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    return [trial for trial in trials if trial.measured and trial.value is not None and math.isfinite(trial.value)]


def scale_of(kind: Kind, objective: Objective, trials: Sequence[TrialRecord]) -> Scale:
    """It reaches the best trial, however far ahead that is."""
    values = [trial.metrics.get(objective.metric, math.nan) for trial in trials]
    return Scale.of(kind, values, keep=[best.metrics[objective.metric] for best in ranked(trials, objective)[:1]])


def best_so_far(objective: Objective, scores: Sequence[Score]) -> list[tuple[int, float]]:
    """Each trial that beat all before it, with its value, and then the latest trial with the best value."""
    steps: list[tuple[int, float]] = []
    for each in scores:
        if not steps or each.score < steps[-1][1]:
            steps.append((each.number, each.score))
    ending = [(scores[-1].number, steps[-1][1])] if steps else []
    return [(number, objective.score(score)) for number, score in steps + ending]


def history(objective: Objective, trials: Sequence[TrialRecord], scores: Sequence[Score], scale: Scale) -> Chart:
    """`scores` are those of all trials, so the best so far is exact even where the dots are a sample."""
    traces = _dots(trials, lambda trial: trial.number, objective.metric, scale, _label)
    if steps := best_so_far(objective, scores):
        holders = [number for number, _ in [*steps[:-1], steps[-2]]]
        traces.append(charts.line("best so far", steps, "--best", shape="hv", customdata=holders, hoverinfo="skip"))
    return charts.chart(traces, "trial", scale.axis(objective.metric))


def learning(objective: Objective, followed: Sequence[Followed], best: TrialRecord | None, kind: Kind) -> Chart:
    scale = Scale.of_curves(kind, [each.curve for each in followed])
    traces, in_legend = [], set()
    for trial, curve, starts in sorted(followed, key=lambda each: each.trial == best):  # the best is drawn on top
        group = "best" if trial == best else trial.status
        own: dict[str, Any] = {"legendgroup": group, "meta": trial.number}
        traces.append(
            charts.line(
                group,
                curve,
                f"--{group}",
                width=2.5 if group == "best" else 1.2,
                opacity=1 if group in ("best", "running") else 0.55,
                showlegend=group not in in_legend,
                hovertext=f"trial {trial.number}",
                hoverinfo="text+x+y",
                **own,
            )
        )
        traces += charts.attempts(curve, starts, written=False, **own) + scale.exits(curve, "--failed", **own)
        in_legend.add(group)
    stopped = [each for each in followed if each.trial.status == "stopped"]
    reasons = charts.labelled(f"trial {each.trial.number} was stopped: {each.trial.reason}" for each in stopped)
    ends, numbers = [each.curve[-1] for each in stopped], [each.trial.number for each in stopped]
    marks = charts.dots("", ends, "--stopped", symbol="x", legendgroup="stopped", showlegend=False, customdata=numbers)
    return charts.chart([*traces, marks | reasons], objective.step or "step", scale.axis(objective.metric))


def parallel(spec: Spec, names: Sequence[str], trials: Sequence[TrialRecord], scale: Scale) -> Chart | None:
    """Made of ordinary lines, since Plotly's own kind needs WebGL and `eval`."""
    metric = spec.objective[0].metric
    if not (ranking := ranked(trials, spec.objective[0])):
        return None
    ranking = ranking[:: math.ceil(len(ranking) / MOST_LINES)]
    traces = []
    for shade in reversed(range(SHADES)):
        points: list[Any] = []
        labels: list[str] = []
        numbers: list[int] = []
        for trial in ranking[-(-len(ranking) * shade // SHADES) : -(-len(ranking) * (shade + 1) // SHADES)]:
            heights = [
                *(spec.space.unit_of(name, trial.params) for name in names),
                scale.to_unit(trial.metrics[metric]),
            ]
            points += [*enumerate(heights), (None, None)]
            labels += [_label(trial)] * (len(heights) + 1)
            numbers += [trial.number] * (len(heights) + 1)
        name, width = {0: "best fifth", SHADES - 1: "worst fifth"}.get(shade, ""), 1.8 if shade == 0 else 1
        style = {"showlegend": bool(name), "connectgaps": False, "customdata": numbers, **charts.labelled(labels)}
        traces.append(charts.line(name, points, f"--shade-{shade}", width=width, **style))
    beyond = [trial.metrics[metric] for trial in ranking if _is_beyond(trial, metric, scale)]
    signs = {0: "≤ " * any(x < scale.low for x in beyond), 0.5: "", 1: "≥ " * any(x > scale.high for x in beyond)}
    ticks = [_ticks(spec.space[name]) for name in names]
    ticks.append({at: sign + brief(scale.from_unit(at)) for at, sign in signs.items()})
    notes = [
        {"x": axis, "y": at, "text": text, "showarrow": False, "xanchor": "left", "bgcolor": "--veil"}
        for axis, each in enumerate(ticks)
        for at, text in each.items()
    ]
    x = {"tickvals": list(range(len(ticks))), "ticktext": short_labels([*names, metric]), "gridcolor": "--muted"}
    x["range"] = [-0.15, len(names) + 0.7]
    y = {"visible": False, "range": [-0.06, 1.06]}
    return charts.chart(traces, x, y, annotations=notes) | {"least_width": AXIS_WIDTH * len(ticks)}


def importance(shares: Mapping[str, float]) -> Chart:
    points = list(zip(shares.values(), short_labels(list(shares), 28), strict=True))
    x = charts.titled("share of the variation in the objective", tickformat=".0%", rangemode="tozero")
    trace = charts.bars("", points, "--accent", orientation="h")
    return charts.chart([trace], x, {"type": "category", "autorange": "reversed", "dtick": 1}, bargap=0.45)


def timeline(rows: Sequence[Timed]) -> Chart | None:
    traces = []
    for status in STATUSES:
        if those := [(row.started, row) for row in rows if row.trial.status == status and row.started is not None]:
            spans = [(max(charts.clock(row.trial.seconds or 0), 1), row.trial.number) for _, row in those]
            starts, numbers = [charts.clock(start) for start, _ in those], [number for _, number in spans]
            labels = charts.labelled(f"trial {row.trial.number} on {row.worker}" for _, row in those)
            bars = charts.bars(status, spans, f"--{status}", base=starts, orientation="h", width=0.8, **labels)
            traces.append(bars | {"customdata": numbers})
    y = charts.titled("trial", autorange="reversed")
    return charts.chart(traces, charts.CLOCK, y, barmode="overlay") if traces else None


def pareto(
    spec: Spec, x: Objective, y: Objective, trials: Sequence[TrialRecord], front: Sequence[TrialRecord], kind: Kind
) -> Chart:
    def label(trial: TrialRecord) -> str:
        values = {each.metric: trial.metrics.get(each.metric, math.nan) for each in spec.objective}
        return f"trial {trial.number}: {assignments(values)}\n{_setting(trial)}"

    def across(trial: TrialRecord) -> float | None:
        return wide.place(trial.metrics.get(x.metric, math.nan))

    wide, tall = (scale_of(kind, each, [*trials, *front]) for each in (x, y))
    points = [(across(trial), tall.place(trial.metrics[y.metric])) for trial in front]
    marks = {"customdata": [trial.number for trial in front], **charts.labelled(map(label, front))}
    traces = _dots(trials, across, y.metric, tall, label, lambda trial: _is_beyond(trial, x.metric, wide))
    traces.append(charts.dots("Pareto front", points, "--best", size=10, **marks))
    return charts.chart(traces, wide.axis(f"{x.metric} ({x.direction})"), tall.axis(f"{y.metric} ({y.direction})"))


def slice_by(name: str, spec: Spec, trials: Sequence[TrialRecord], scale: Scale) -> Chart:
    parameter, metric = spec.space[name], spec.objective[0].metric
    place = (lambda value: parameter.index(parameter.accept(value))) if isinstance(parameter, Choice) else float
    axis: dict[str, Any] = charts.LOGARITHMIC if getattr(parameter, "log", False) else {}
    if isinstance(parameter, Choice):
        labels = short_labels(parameter.choices)
        axis = {"tickvals": list(range(parameter.size)), "ticktext": labels, "range": [-0.5, parameter.size - 0.5]}
        axis["ticklabeloverflow"] = "allow"
    # Since a revision, a trial's value may have no place on the axis.
    has_place = parameter.choices.__contains__ if isinstance(parameter, Choice) else is_finite
    having = [trial for trial in trials if name in trial.params and has_place(trial.params[name])]

    def label(trial: TrialRecord) -> str:
        return f"trial {trial.number}: {brief(trial.value)}\n{brief(trial.params[name])}"

    dots = _dots(having, lambda trial: place(trial.params[name]), metric, scale, label)
    return charts.chart(dots, axis, scale.axis(metric), showlegend=False)


def _dots(
    trials: Sequence[TrialRecord],
    across: Callable[[TrialRecord], Any],
    metric: str,
    scale: Scale,
    label: Callable[[TrialRecord], str],
    is_beyond: Callable[[TrialRecord], bool] = lambda trial: False,
) -> list[Trace]:
    groups: dict[str, list[TrialRecord]] = defaultdict(list)
    for trial in trials:
        is_off = is_beyond(trial) or _is_beyond(trial, metric, scale)
        standing = "excluded" if trial.excluded else "infeasible" if trial.violation else trial.status
        groups["off the scale" if is_off else standing].append(trial)
    return [
        charts.dots(
            group,
            [(across(trial), scale.place(trial.metrics.get(metric, math.nan))) for trial in those],
            colour,
            symbol=symbol,
            customdata=[trial.number for trial in those],
            **charts.labelled(map(label, those)),
        )
        for group, (colour, symbol) in LOOKS.items()
        if (those := groups[group])
    ]


def _is_beyond(trial: TrialRecord, metric: str, scale: Scale) -> bool:
    return scale.is_cut and not scale.low <= trial.metrics.get(metric, scale.low) <= scale.high


def _label(trial: TrialRecord) -> str:
    return f"trial {trial.number}: {brief(trial.value)}\n{_setting(trial)}"


def _setting(trial: TrialRecord) -> str:
    return assignments(trial.params)[:120]


def _ticks(parameter: Parameter) -> dict[float, str]:
    is_few = parameter.size is not None and parameter.size <= MOST_TICKS
    some = parameter.values() if is_few else map(parameter.from_unit, (0, 0.5, 1))
    values = {parameter.to_unit(value): value for value in some}
    return dict(zip(values, short_labels(list(values.values())), strict=True))
