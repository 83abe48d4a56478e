"""Prints the results of `run.py` and draws their chart. Alone, it does so from the JSON file, with no GPU."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

VERSION = 1
COLOURS = {"wave": "#0072b2", "cudnn": "#009e73", "cublas": "#009e73", "copy": "#009e73", "triton": "#e69f00"}


@dataclass
class Measure:
    """One configuration of one contender. With a `failure` it has no rate."""

    who: str
    config: str
    rate: float | None = None
    microseconds: float | None = None
    error: float | None = None
    failure: str | None = None

    def judge(self, error: float, limit: float) -> None:
        """Records the worst relative error of a row, and a failure unless that is under `limit`."""
        self.error = error
        if not error < limit:
            self.failure = f"wrong result: a row's error is {error:.1e}, over the limit of {limit:.1e}"


@dataclass
class Result:
    """All that was measured for one case."""

    name: str
    unit: str
    baseline: str | None
    measures: list[Measure] = field(default_factory=list)

    def best(self) -> dict[str, Measure]:
        """Each contender's fastest configuration that gave the right result."""
        timed = sorted((m for m in self.measures if m.rate), key=lambda m: m.rate or 0.0)
        fastest = {m.who: m for m in timed}
        return {m.who: fastest[m.who] for m in self.measures if m.who in fastest}

    def rates(self) -> dict[str, float]:
        return {who: m.rate for who, m in self.best().items() if m.rate}


def _number(rate: float) -> str:
    return f"{rate:.0f}" if rate >= 100 else f"{rate:#.3g}"


def line(result: Result, earlier: list[Result]) -> str:
    """A case's rates, our ratio to each peer, and the errors against float64."""
    best, rates = result.best(), result.rates()
    cells = []
    for who, rate in rates.items():
        ratio = f" x{rates['wave'] / rate:.2f}" if who != "wave" and "wave" in rates else ""
        error = f" e={best[who].error:.1e}" if best[who].error is not None else ""
        cells.append(f"{who} {_number(rate)}{ratio}{error}")
    usual = next((other.rates().get("wave") for other in earlier if other.name == result.baseline), None)
    if usual and "wave" in rates:
        cells.append(f"keeps {rates['wave'] / usual:.0%}")
    lines = [f"{result.name:38} {' | '.join(cells)}"]
    ours = [m for m in result.measures if m.who == "wave"]
    if len(ours) > 1:
        ranked = sorted(ours, key=lambda m: -(m.rate or 0.0))
        lines += [f"  {_number(m.rate):>5} {m.config or 'default'}" for m in ranked if m.rate]
    for m in result.measures:
        if m.failure:
            lines.append(f"  FAILED {m.who} {m.config}: {m.failure.splitlines()[0][:160]}")
        elif not m.rate:
            lines.append(f"  {m.who} {m.config} is right, with an error of {m.error:.1e}; not timed")
    return "\n".join(lines)


def _groups(results: list[Result]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.name.split("/")[0]].append(result)
    return groups


def means(results: list[Result]) -> str:
    """For each group and peer, the geometric mean and the least of our ratios."""
    lines = []
    for group, members in _groups(results).items():
        ratios = defaultdict(list)
        for rates in (member.rates() for member in members):
            for who in rates if "wave" in rates else ():
                ratios[who].append(rates["wave"] / rates[who])
        cells = [
            f"{who} mean x{geometric_mean(values):.3f} least x{min(values):.2f} ({len(values)} of {len(members)})"
            for who, values in ratios.items()
            if who != "wave"
        ]
        if cells:
            lines.append(f"{group:15} {' | '.join(cells)}")
    return "\n".join(lines)


def has_fault(results: list[Result]) -> bool:
    """A sweep may ask for constraints that do not fit, but our defaults must work and no result may be wrong."""
    ours = (m for result in results for m in result.measures if m.who == "wave" and m.failure)
    return any(not m.config or m.error is not None or "NaN" in (m.failure or "") for m in ours)


def follow(measured: Iterable[Result], machine: str, path: Path | None) -> list[Result]:
    """Prints each result as it comes and saves all so far to `path`, and then prints the means."""
    results: list[Result] = []
    print(machine, flush=True)
    for result in measured:
        results.append(result)
        print(line(result, results), flush=True)
        if path:
            file = {"version": VERSION, "machine": machine, "results": [asdict(it) for it in results]}
            path.write_text(json.dumps(file, indent=1))
    print(means(results))
    return results


def _label(result: Result) -> str:
    """A case's shape, two sizes to a line, and then its variant."""
    shape, *variant = result.name.split("/")[1].split("-")
    sizes = shape.split("x")
    lines = [sizes[:2], sizes[2:]] if len(sizes) > 3 else [sizes]
    return "\n".join([*map("\N{MULTIPLICATION SIGN}".join, lines), *variant])


def chart(results: list[Result], machine: str, path: Path) -> None:
    """Draws a panel of bars for each group on the benchmark's path."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    groups = _groups([result for result in results if not result.baseline and result.rates()])
    if not groups:
        raise SystemExit("error: nothing was timed, so there is no chart")
    columns = min(2, len(groups))
    rows = -(-len(groups) // columns)
    figure = Figure(figsize=(7 * columns, 3.4 * rows), layout="constrained")
    figure.suptitle(machine)
    for panel, (group, members) in enumerate(groups.items(), 1):
        axes = figure.add_subplot(rows, columns, panel)
        contenders = list(dict.fromkeys(who for member in members for who in member.rates()))
        width = 0.84 / len(contenders)
        for i, who in enumerate(contenders):
            rates = {at: member.rates()[who] for at, member in enumerate(members) if who in member.rates()}
            places = [at - 0.42 + (i + 0.5) * width for at in rates]
            bars = axes.bar(places, list(rates.values()), width, label=who, color=COLOURS.get(who, "#999999"))
            axes.bar_label(bars, [_number(rate) for rate in rates.values()], fontsize=6)
        axes.set_xticks(range(len(members)), [_label(member) for member in members], fontsize=7)
        axes.set(title=group.replace("-", ", "), ylabel=members[0].unit)
        axes.margins(y=0.2)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, ncols=len(contenders), fontsize=8, loc="upper left")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file that run.py wrote")
    parser.add_argument("--chart", type=Path, help="where to draw the chart, as .svg or .png")
    arguments = parser.parse_args()
    file = json.loads(arguments.results.read_text())
    if file.get("version") != VERSION:
        raise SystemExit(f"error: {arguments.results} is not of version {VERSION}")
    results = [Result(**case | {"measures": [Measure(**m) for m in case["measures"]]}) for case in file["results"]]
    print(file["machine"], *(line(result, results) for result in results), means(results), sep="\n")
    if arguments.chart:
        chart(results, file["machine"], arguments.chart)


if __name__ == "__main__":
    main()
