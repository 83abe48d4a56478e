"""Checks wave's kernels against float64, then times them and their peers in turn, on the same tensors."""

import argparse
import importlib.metadata
import itertools
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cases
import hard_cases
import layer_cases
import library_cases
import report
import torch
import wave_rs
from problem import TOLERANCE, Case, Launch, Problem, Settings
from report import Measure, Result
from timing import time_in_turn

PEERS = ["cudnn", "fa2", "triton", "flex", "cublas", "copy", "torch"]
# These need packages of their own.
OTHER_PEERS = ["humming", "liger", "fla"]
# Their results are not the kernel's.
UNCHECKED_PEERS = ["copy", "humming"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="REGEX", help="run the cases whose names match any of these")
    parser.add_argument("--list", action="store_true", help="print the cases' names")
    parser.add_argument("--peers", default=",".join(PEERS), help="the peers to time, or none (default: %(default)s)")
    parser.add_argument("--quick", action="store_true", help="skip triton and flex, which compile slowly, and fa2")
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="'REGEX: NAME=V1,V2 NAME=V'",
        help="for the cases that match, also try each combination of these constraints",
    )
    parser.add_argument("--sweep-file", type=Path, help="a file with one such sweep on each line")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a constraint for every run")
    parser.add_argument("--target", help="compile for this in place of the GPU's best, such as sm_80")
    parser.add_argument("--ms", type=float, default=100, help="time each contender for about this long")
    parser.add_argument("--small", action="store_true", help="use tiny shapes; with no GPU, check them in the emulator")
    parser.add_argument("--json", type=Path, help="where to write the results, after each case")
    parser.add_argument("--chart", type=Path, help="where to draw the chart, as .svg or .png")
    arguments = parser.parse_args()
    if arguments.sweep_file:
        lines = (line.strip() for line in arguments.sweep_file.read_text().splitlines())
        arguments.sweep += [line for line in lines if line and not line.startswith("#")]
    arguments.peers = (
        set(arguments.peers.split(",")) - {"none"} - ({"triton", "flex", "fa2"} if arguments.quick else set())
    )
    words = arguments.set + [word for sweep in arguments.sweep for word in sweep.rpartition(":")[2].split()]
    for word in words:
        if "=" not in word:
            parser.error(f"`{word}` is not of the form NAME=VALUE")
    if unknown := arguments.peers - {*PEERS, *OTHER_PEERS}:
        parser.error(f"no peer is called {', '.join(unknown)}")
    return arguments


def constraint_sets(case: str, sweeps: list[str]) -> list[Settings]:
    """The defaults, and then what the sweeps ask for."""
    sets: list[Settings] = [{}]
    for sweep in sweeps:
        pattern, _, words = sweep.rpartition(":")
        if re.search(pattern.strip(), case):
            choices = {name: values.split(",") for name, _, values in (word.partition("=") for word in words.split())}
            sets += [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    return sets


def our_launches(problem: Problem, sets: list[Settings], arguments: argparse.Namespace) -> dict[str, Launch | str]:
    """Compiles each set of constraints, all at once. One that does not compile gives its error."""
    stream = torch.cuda.current_stream().cuda_stream if problem.output.is_cuda else 0
    always = dict(word.split("=", 1) for word in arguments.set)

    def compile_one(constraints: Settings) -> Launch | str:
        try:
            kernel = wave_rs.Kernel(problem.kernel, problem.settings | always | constraints)
            bound = kernel.bind(problem.tensors, stream=stream, target=arguments.target)
        except wave_rs.Error as error:
            return str(error)

        def launch() -> torch.Tensor:
            bound()
            return problem.output

        return launch

    with ThreadPoolExecutor() as pool:
        names = (" ".join(f"{name}={value}" for name, value in constraints.items()) for constraints in sets)
        return dict(zip(names, pool.map(compile_one, sets), strict=True))


def check(problem: Problem, expected: torch.Tensor, measure: Measure, launch: Launch) -> None:
    """Records the worst relative error of the sampled rows, and a failure if any element is left unwritten."""
    problem.output.fill_(torch.nan)
    result = launch()
    if measure.who in UNCHECKED_PEERS:
        return
    errors = (problem.sample(result).double() - expected).norm(dim=-1) / expected.norm(dim=-1)
    if not result.isfinite().all():
        measure.failure = f"{int((~result.isfinite()).sum())} of {result.numel()} elements are NaN or infinite"
        return
    measure.judge(float(errors.max()), problem.tolerance or TOLERANCE[result.dtype])


def measure_case(case: Case, arguments: argparse.Namespace) -> Result:
    problem, result = case.make(), Result(case.name, case.unit, case.baseline)
    on_gpu, expected = problem.output.is_cuda, problem.reference()
    contenders = {"wave": our_launches(problem, constraint_sets(case.name, arguments.sweep), arguments)}
    right: list[tuple[Measure, Launch]] = []
    for who in ["wave", *(peer for peer in problem.peers if peer in arguments.peers and on_gpu)]:
        try:
            for config, launch in (contenders.get(who) or problem.peers[who]()).items():
                measure = Measure(who, config)
                if isinstance(launch, str):
                    measure.failure = launch
                else:
                    check(problem, expected, measure, launch)
                    right += [] if measure.failure else [(measure, launch)]
                result.measures.append(measure)
        except Exception as error:
            # A fault on the GPU spoils the context, so nothing after it could be trusted.
            if who == "wave":
                raise SystemExit(f"error: {case.name} {measure.config}: {error}") from error
            result.measures.append(Measure(who, "", failure=f"{type(error).__name__}: {error}"))
    if on_gpu:
        times = time_in_turn([launch for _, launch in right], arguments.ms)
        for (measure, _), microseconds in zip(right, times, strict=True):
            measure.microseconds, measure.rate = microseconds, case.work / microseconds / 1e6
    return result


def describe_machine() -> str:
    if not torch.cuda.is_available():
        return "no GPU: the emulator checks the results, and nothing is timed"
    versions = f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    return f"{torch.cuda.get_device_name()}, {versions}, Triton {importlib.metadata.version('triton')}"


def main() -> int:
    arguments = parse_arguments()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    chosen = [
        case
        for source in (cases, library_cases, hard_cases, layer_cases)
        for case in (source.small_cases if arguments.small else source.all_cases)(device)
        if any(re.search(pattern, case.name) for pattern in arguments.only or [""])
    ]
    if arguments.list:
        print(*(case.name for case in chosen), sep="\n")
        return 0
    if not chosen:
        raise SystemExit("error: no case matches; --list prints their names")
    if device == "cpu" and not arguments.small:
        raise SystemExit("error: PyTorch sees no GPU; --small checks the script in the emulator")
    machine = describe_machine()
    results = report.follow((measure_case(case, arguments) for case in chosen), machine, arguments.json)
    if arguments.chart:
        report.chart(results, machine, arguments.chart)
    return int(report.has_fault(results))


if __name__ == "__main__":
    sys.exit(main())
