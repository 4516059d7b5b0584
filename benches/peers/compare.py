"""Times the library beside nvcc, PyTorch, `torch.compile`, CUB and cuBLAS, and prints the tables of docs/evidence.md.

    cargo xtask bench --launches > launches.json
    cargo run -p kernels-hopper -- bench --launches > hopper.json
    python3 benches/peers/compare.py launches.json hopper.json

The last command needs a GPU, PyTorch and CuPy, and nvcc unless --cub is given. It needs no Rust.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from contest import Contest, Peers, Run
from contests import GENERAL, GROUND_TRUTH, ground_truth
from inference import INFERENCE
from launch import Case, Module

HERE = Path(__file__).resolve().parent
LIBRARY = GENERAL | INFERENCE
ROUNDS = 21
SWEEP_BYTES = 1 << 30
CUB_SCRATCH_BYTES = 64 << 20
# Of ‖ours − theirs‖ / ‖theirs‖. Integers must be equal.
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 5e-3}


@dataclass
class Result:
    name: str
    needed_bytes: int | None
    flops: int | None
    # In microseconds.
    ours: float
    peers: dict[str, float]

    def ratio(self) -> float:
        return self.ours / min(self.peers.values())

    def gigabytes_per_second(self, microseconds: float) -> float:
        return (self.needed_bytes or 0) / microseconds / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("launches", type=Path, nargs="+", help="the output of `bench --launches`")
    parser.add_argument("--cub", type=Path, help="cub.cu, built already as a shared library")
    options = parser.parse_args()
    suites = [json.loads(path.read_text()) for path in options.launches]
    for path, suite in zip(options.launches, suites, strict=True):
        if suite["schema"] != 1:
            sys.exit(f"{path}: this script reads schema 1, not {suite['schema']}")

    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    sweep = torch.zeros(SWEEP_BYTES // 4, device="cuda")
    modules = [Module(suite["ptx"]) for suite in suites]
    nvcc = Module((HERE / "../../testdata/ground-truth/kernels.ptx").read_text())
    peers = Peers(nvcc, load_cub(options.cub), torch.empty(CUB_SCRATCH_BYTES, dtype=torch.uint8, device="cuda"))

    library: list[Result] = []
    forms: list[Result] = []
    wrong: list[str] = []
    for module, description in [
        (it, case) for it, suite in zip(modules, suites, strict=True) for case in suite["cases"]
    ]:
        kernel, name = description["name"].split("/")[0], f"{description['name']} {module.target}"
        print(name, file=sys.stderr, flush=True)
        if kernel not in GROUND_TRUTH and kernel not in LIBRARY:
            sys.exit(f"{name} has no peer; give it one in contests.py, or leave it out of the launches")
        case = Case(module, description)
        contest = LIBRARY[kernel](case, peers) if kernel in LIBRARY else ground_truth(case, peers, kernel)
        wrong += [f"{name} differs from {peer}" for peer in disagreeing(contest)]
        ours, *theirs = median_times([contest.ours, *contest.peers.values()], sweep)
        result = Result(name, contest.needed_bytes, contest.flops, ours, dict(zip(contest.peers, theirs, strict=True)))
        (library if kernel in LIBRARY else forms).append(result)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {suites[0]['compiler']}")
    print_library(library)
    print_forms(forms)
    if wrong:
        sys.exit("\n".join(wrong))


def load_cub(built: Path | None) -> ctypes.CDLL:
    if built:
        return ctypes.CDLL(str(built.resolve()))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "cub.so")
        command = [
            "nvcc",
            "-O3",
            "-arch=native",
            "-shared",
            "-Xcompiler=-fPIC",
            str(HERE / "cub.cu"),
            "-o",
            str(library),
        ]
        subprocess.run(command, check=True)
        return ctypes.CDLL(str(library))


def disagreeing(contest: Contest) -> list[str]:
    """The peers whose result is not ours."""
    initial = contest.output.clone()

    def result(run: Run) -> Tensor:
        contest.output.copy_(initial)
        return run().flatten().clone()

    def agree(ours: Tensor, theirs: Tensor) -> bool:
        if not ours.is_floating_point():
            return bool(torch.equal(ours, theirs))
        return bool((ours.double() - theirs).norm() <= TOLERANCE[ours.dtype] * theirs.double().norm())

    ours = result(contest.ours)
    return [name for name, run in contest.peers.items() if not agree(ours, result(run))]


def median_times(contenders: list[Run], sweep: Tensor) -> list[float]:
    """The contenders take turns, so that a drift of the clocks favours none."""
    events: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for run, own in zip(contenders, events, strict=True):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            # Reading leaves L2 clean and cold, and lasts long enough for Python to queue what follows.
            sweep.sum()
            start.record()
            run()
            end.record()
            own.append((start, end))
    torch.cuda.synchronize()
    return [statistics.median(1e3 * start.elapsed_time(end) for start, end in own) for own in events]


def print_library(results: list[Result]) -> None:
    copies = [it.gigabytes_per_second(min(it.peers.values())) for it in results if it.name.startswith("copy/")]
    print("\n| Kernel | µs | GB/s | Of a copy | Peers, µs | Over the fastest |\n|---|--:|--:|--:|---|--:|")
    for result in results:
        rate = result.gigabytes_per_second(result.ours)
        speed, share = f"{rate:,.0f}" if rate else "", f"{rate / copies[0]:.0%}" if rate and copies else ""
        if result.flops:
            speed = f"{result.flops / result.ours / 1e6:,.1f} TFLOP/s"
        peers = "; ".join(f"{name} {time:,.1f}" for name, time in result.peers.items())
        print(f"| `{result.name}` | {result.ours:,.1f} | {speed} | {share} | {peers} | {result.ratio():.3f} |")
    if ratios := [result.ratio() for result in results if result.needed_bytes]:
        print(f"\nGeometric mean of the {len(ratios)} that memory bounds: {statistics.geometric_mean(ratios):.3f}")


def print_forms(results: list[Result]) -> None:
    print("\n| Kernel | Rust, µs | nvcc, µs | Ratio |\n|---|--:|--:|--:|")
    for result in results:
        print(f"| `{result.name}` | {result.ours:,.1f} | {result.peers['nvcc']:,.1f} | {result.ratio():.3f} |")


if __name__ == "__main__":
    main()
