"""Turns what a trial's command writes into numbered reports, and notes where that was doubtful."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from covey.core.metrics import LAST_STEP, Report
from covey.core.notices import Notice
from covey.pools.workers import metric_lines
from covey.pools.workers.metric_lines import Printed
from covey.pools.workers.redraws import Reading, Redraws
from covey.studies.spec import Spec
from covey.wording.words import listing

if TYPE_CHECKING:
    import regex

MOST_REMEMBERED = 200  # names that are printed but not recorded, in case they are asked for later
MOST_HELD = 1000  # values of one name that wait for the end of the output
# The seconds that a pattern gets for a line. One that has often run out of time gets far less.
PATTERN_TIME, SLOW_PATTERN_TIME, MOST_OVERRUNS = 0.25, 0.005, 4

Memory = dict[str, Any]  # plain data that is stored as the log is read, for a driver that adopts the job

_MISSING = {"", "NA", "N/A", "None", "null"}  # cells of a table
_LOOSE = "\n"  # is added to a name whose value followed it without `=` or `:`
_CUT_NAME = re.compile(r"\S{1,256}: *\Z")
_WRAPPED_VALUE = re.compile(r" {20,}+[-0-9]")
# Patterns are written for `re`, where a brace that begins no count is text. `regex` would read it as fuzzy matching.
_ESCAPE_OR_BRACE = re.compile(r"(\\N\{|\\.)|\{(?![0-9,]+\})", re.DOTALL)


class Reader:
    """Reads one job's lines or rows, in order. All that it knows is in `memory`, so a new reader can go on."""

    def __init__(self, spec: Spec, memory: Memory) -> None:
        self.spec = spec
        self.memory = memory
        self._patterns = spec.collect.patterns if spec.collect else []
        self._words = {name for name in spec.recorded if metric_lines.is_one_word(name)}
        self._redraws = Redraws(memory.setdefault("redraws", {}))
        self._counts: dict[str, int] = memory.setdefault("counts", {})
        self._doubts: dict[str, str] = memory.setdefault("doubts", {})
        #: The last value of every name that was seen, recorded or not.
        self.last: dict[str, float] = memory.setdefault("last", {})

    @property
    def notices(self) -> list[Notice]:
        return [Notice(key, text) for key, text in self._doubts.items()]

    def doubt(self, key: str, text: str) -> None:
        self._doubts.setdefault(key[:100], text)

    def read_line(self, line: str) -> list[Report]:
        found = self._match(line) if self._patterns else self._parse(self._unwrapped(line))
        return self._number(self._redraws.sift(line, self._kept(found), self.memory.get("step")))

    def read_row(self, row: Mapping[str, str]) -> list[Report]:
        """Read a row of a table, given as the cells under their headings."""
        found = self._numbers({name: cell for name, cell in row.items() if cell not in _MISSING}, "the table has")
        if step_name := self.spec.step_name:
            steps = (value for name, value in found.items() if name.lower() == step_name.lower())
            self._advance(found.get(step_name, next(steps, None)))
        return self._number(Reading(*each, self.memory.get("step")) for each in self._kept(found).items())

    def finish(self) -> list[Report]:
        """The reports that could only be made once the output had ended."""
        reports = self._number(self._redraws.finish())
        for name, held in self.memory.pop("held", {}).items():
            if name not in self.last:
                reports += self._number(Reading(name, value, step) for value, step in held)
                pattern = rf"({re.escape(name)})[\s│]+(\S+)"
                self.doubt(
                    f"loose {name}",
                    f"{name!r} is printed without = or : before its number, so it is read only once a trial has ended; "
                    f"print {name}=<number>, or add collect: {{patterns: ['{pattern}']}}",
                )
        self.check_step()
        return reports

    def check_step(self) -> None:
        """To be called when no more will be read."""
        name = self.spec.step_name
        if name and "step" not in self.memory and self.last.keys() & self.spec.recorded:
            self.doubt(
                "step unseen",
                f"the step {name!r} was never seen, so reports are numbered 1, 2, 3 and so on; print {name}=<number> "
                f"before or beside the metrics, or set objective.step to a name that was seen: {listing([*self.last])}",
            )

    def explain_missing(self, name: str) -> str:
        """The error of a command that ended well, but without this objective."""
        error = f"the command gave no value for the objective {name!r}: it exited with code 0"
        collect = self.spec.collect
        if cause := self._doubts.get(f"no number {name}"[:100]) or self._doubts.get("slow pattern"):
            return f"{error}, but {cause}"
        if collect and (path := collect.file or collect.tensorboard):
            wanted = f"writing it to {path}"
        else:
            wanted = "printing a match of collect.patterns" if self._patterns else f"printing {name}=<number>"
        return f"{error} without {wanted}" + (f" (it gave {', '.join(self.last):.300})" if self.last else "")

    def _unwrapped(self, line: str) -> str:
        """A bar that is too wide for its terminal, as Lightning's is, may be wrapped between a name and its value."""
        if (cut := self.memory.pop("cut", None)) and _WRAPPED_VALUE.match(line):
            line = cut + line
        if line.rstrip().endswith(":") and (name := _CUT_NAME.search(line.rstrip()[-257:])):
            self.memory["cut"] = name[0]
        return line

    def _parse(self, line: str) -> dict[str, float]:
        found: dict[str, float] = {}
        for text in metric_lines.drawings(line):
            printed = metric_lines.pairs(text)
            if self.spec.step_name:
                self._advance(metric_lines.step_in(text, self.spec.step_name, printed))
            for each in printed:
                found[each.name] = each.value
                if (full_name := each.full_name) not in self.spec.recorded:
                    found[full_name] = each.value
            for name in self.spec.recorded:
                fitting = [each for each in printed if each.name == name]
                if not fitting and name not in self._words:
                    fitting = metric_lines.values_after(name, text)
                elif not fitting and name not in self.last and (loose := metric_lines.values_after(name, text)):
                    found[name + _LOOSE] = loose[-1].value
                if fitting and (chosen := self._choose(name, fitting)):
                    found[name] = chosen.value
        return found

    def _choose(self, name: str, fitting: list[Printed]) -> Printed | None:
        """Of a line's values that fit a name, the later; but `val loss`, once seen as such, is not `best val loss`."""
        names = [each.full_name for each in fitting]
        earlier = self.memory.setdefault("full names", {}).setdefault(name, names[0])
        chosen: Printed | None = fitting[-1]
        if name not in self._words and name in (earlier, *names):
            self.memory["full names"][name] = name
            chosen = next((each for each in reversed(fitting) if each.full_name == name), None)
        if len(fitting) > 1 and chosen:
            other = next(each for each in fitting if each is not chosen)
            self.doubt(
                f"ambiguous {name}",
                f"{name!r} fits two values on one line: {chosen.full_name!r} ({chosen.value:g}) was taken, and not "
                f"{other.full_name!r} ({other.value:g}); declare the metric by its full name, or use collect.patterns",
            )
        elif chosen and chosen.full_name != earlier:
            self.doubt(
                f"ambiguous {name}",
                f"{name!r} fits both {earlier!r} and {chosen.full_name!r}, so its curve mixes them, and the later "
                "counts; declare the metric by its full name, or use collect.patterns",
            )
        return chosen

    def _match(self, line: str) -> dict[str, float]:
        """A pattern's named groups are metrics. If it has none, its first two groups are a name and a value."""
        found: dict[str, float] = {}
        for pattern in self._patterns:
            for groups in self._groups(pattern, line):
                texts = {name.strip(): text for name, text in groups.items() if name and text is not None}
                found |= self._numbers(texts, "collect.patterns matched")
        if name := self.spec.step_name:
            if name in found or name in self.last:
                self._advance(found.get(name))
            else:
                text = metric_lines.drawings(line)[-1]
                self._advance(metric_lines.step_in(text, name, metric_lines.pairs(text)))
        return found

    def _groups(self, pattern: str, line: str) -> Iterator[dict[str, Any]]:
        overruns = self.memory.get("overruns", 0)
        seconds = PATTERN_TIME if overruns < MOST_OVERRUNS else SLOW_PATTERN_TIME
        try:
            for match in _compiled(pattern).finditer(line.removesuffix("\r"), timeout=seconds):
                yield match.groupdict() or {match[1]: match[2]}
        except TimeoutError:
            self.memory["overruns"] = overruns + 1
            self.doubt(
                "slow pattern",
                f"the pattern '{pattern}' took too long on the line {line!r:.100}, and such lines are skipped; "
                r"start it with fixed text, and avoid a repeat inside a repeat, such as (\w+ ?)+",
            )

    def _numbers(self, texts: Mapping[str, str], source: str) -> dict[str, float]:
        found = {}
        for name, text in texts.items():
            try:
                found[name] = float(text)
            except ValueError:
                if name in self.spec.recorded or name == self.spec.step_name:
                    remedy = r"match the number alone, as [-+.\deE]+ does" if self._patterns else "write it as in 0.25"
                    problem = f"{source} {text[:40]!r} for {name!r}, which is not a number and is left out"
                    self.doubt(f"no number {name}", f"{problem}; {remedy}")
        return found

    def _advance(self, step: float | None) -> None:
        if step is not None and abs(step) < LAST_STEP:
            self.memory["step"] = int(step) if step.is_integer() else step

    def _kept(self, found: dict[str, float]) -> dict[str, float]:
        if not found or len(self.last) + len(found) <= MOST_REMEMBERED:
            return found
        unseen = [name for name in found if name not in self.last and name.rstrip(_LOOSE) not in self.spec.recorded]
        dropped = set(unseen[max(0, MOST_REMEMBERED - len(self.last)) :])
        return {name: value for name, value in found.items() if name not in dropped}

    def _number(self, readings: Iterable[Reading]) -> list[Report]:
        """Reports of the recorded metrics. Their step is the one that was printed, or else each metric's count."""
        reports = []
        for name, value, step in readings:
            if name.endswith(_LOOSE) and name[:-1] in self._words:
                held = self.memory.setdefault("held", {}).setdefault(name[:-1], [])
                held[:] = [*held[1 - MOST_HELD :], (value, step)]
                continue
            self.last[name] = value
            self._counts[name] = self._counts.get(name, 0) + 1
            if name in self.spec.recorded:
                reports.append(Report({name: value}, self._counts[name] if step is None else step))
                if step is not None:
                    self._check_order(name, step)
        return reports

    def _check_order(self, name: str, step: float) -> None:
        steps = self.memory.setdefault("steps", {})
        if step < steps.get(name, step):
            self.doubt(
                "step backwards",
                f"the step {self.spec.step_name!r} went backwards, from {steps[name]:g} to {step:g}, so later values "
                f"of {name!r} overwrite earlier ones; name a step that only grows, or leave out objective.step",
            )
        steps[name] = step


@cache
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex  # unlike `re`, it has a time limit

    return regex.compile(_ESCAPE_OR_BRACE.sub(lambda match: match[1] or r"\{", pattern))
