"""Times ggml-conform against a test-backend-ops, on that program's own libraries and cases."""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

# Each row's ops, and how many times faster we mean to be. The shortest come first.
GPU_RACES = {"products": ("MUL_MAT,MUL_MAT_ID", 10), "attention": ("FLASH_ATTN_EXT", 12), "ops": ("", 10)}
CPU_RACES = {"products": ("MUL_MAT", 8)}
# Each row's suite, its variant unless it has all, and its target.
GPU_SUITES = [("quick", "default", "10 s"), ("quick", "", "15 s"), ("full", "default", "120 s")]
CPU_SUITES = [("quick", "", "30 s"), ("full", "", "600 s")]
ROWS = ["one", *GPU_RACES, "variants", "baseline", "quick", "full", "build"]
ONE_CASE = "MUL_MAT(type_a=q4_0,m=16,n=1,k=256)"
TRIES = 5
REPOSITORY = Path(__file__).resolve().parent.parent
FIRST_RELEASE = "d5ec415"
MAKE_CONTEXT = """import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0"""


@dataclass
class Run:
    seconds: float
    status: int
    output: str

    def supported(self) -> set[tuple[str, str]]:
        """The op and the parameters of each case of a CSV that the backend supported."""
        lines = self.output.splitlines()
        start = next((index for index, line in enumerate(lines) if "backend_name" in line), len(lines))
        return {(row["op_name"], row["op_params"]) for row in csv.DictReader(lines[start:]) if row["supported"] == "1"}

    def computed(self) -> set[str]:
        return {f"{op}({parameters})" for op, parameters in self.supported()}


def timed(command: list[str]) -> Run:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode not in (0, 1):
        sys.exit(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return Run(time.perf_counter() - start, done.returncode, done.stdout)


def quickest(commands: list[list[str]]) -> Run:
    return min(map(timed, commands), key=lambda run: run.seconds)


def libraries_of(program: Path) -> Path:
    linked = subprocess.run(["ldd", str(program)], capture_output=True, text=True, check=False).stdout
    base = re.search(r"=> (/.*)/libggml-base\.so", linked)
    if base is None:
        sys.exit(f"{program} does not load a shared ggml; build it with -DBUILD_SHARED_LIBS=ON")
    return Path(base[1])


def show(work: str, result: str, target: str, status: int) -> None:
    print(f"| {work} | {result}{', with failures' if status else ''} | {target} |", flush=True)


def cuda_start_up() -> float | None:
    """The best time of a process that only makes a CUDA context, less that of one that does nothing."""
    python = [sys.executable, "-S", "-c"]
    run = quickest([[*python, MAKE_CONTEXT]] * TRIES)
    return None if run.status else run.seconds - quickest([[*python, "import ctypes"]] * TRIES).seconds


def respelled(conform: str, cases: set[tuple[str, str]]) -> set[str]:
    """The ids that we understand, as our results spell them: without the later parameters that have their defaults."""
    with tempfile.NamedTemporaryFile("w", newline="", suffix=".csv") as table:
        csv.writer(table).writerows([("op_name", "op_params"), *cases])
        table.flush()
        return set(timed([conform, "--cases", table.name, "--list"]).output.splitlines())


def race(upstream: list[list[str]], ours: list[str], ops: str, target: int, cases: Path) -> Run:
    theirs = quickest([[*command, "--output", "csv", *(["-o", ops] if ops else [])] for command in upstream])
    if not theirs.computed():
        sys.exit(f"{' '.join(upstream[0])} ran no case; check the device's name")
    cases.write_text(theirs.output)
    run = timed([*ours, "--cases", str(cases), "--variant", "default", "--output", "csv"])
    own, other = run.computed(), respelled(ours[0], theirs.supported())
    counts = f"{len(own & other):,} of upstream's {len(theirs.computed()):,} cases"
    if own - other:
        counts += f" and {len(own - other):,} that it skips"
    result = f"{run.seconds:.1f} s against {theirs.seconds:.1f} s: {theirs.seconds / run.seconds:.1f} times faster"
    show(f"{ops or 'All ops'}, {counts}", result, f"{target} times", run.status)
    return run


def against_baseline(command: list[str], baseline: Path, first: Run) -> None:
    baseline.write_text(first.output)
    run = timed([*command, "--baseline", str(baseline)])
    result = f"{run.seconds:.1f} s: {first.seconds / run.seconds:.1f} times faster than without"
    show("The products again, with `--baseline`", result, "", run.status)


def first_result(commit: str) -> Run:
    """From a fresh clone. The packages that it needs have been installed and downloaded by now."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", str(REPOSITORY), folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "--quiet", "--detach", commit], check=True)
        subprocess.run(["cargo", "fetch", "--quiet", "--locked"], cwd=folder, check=True)
        return timed(["env", "-u", "CARGO_TARGET_DIR", f"{folder}/scripts/just", "quick"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conform", help="the ggml-conform to time")
    parser.add_argument("upstream", type=Path, help="a test-backend-ops with shared libraries")
    parser.add_argument("-b", dest="device", default="CPU", help="CPU, or a GPU such as CUDA0")
    parser.add_argument("-j", dest="jobs", type=int, nargs="+", help="upstream's -j values, of which the best counts")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, help="the rows to time")
    arguments = parser.parse_args()
    if not arguments.upstream.is_file():
        parser.error(f"{arguments.upstream} is not a file")
    program, device, cores = arguments.upstream.resolve(), arguments.device, os.cpu_count() or 1
    is_cpu = device.upper() == "CPU"
    tried = arguments.jobs or sorted({max(1, cores // 2), cores})
    upstream = [[str(program), "-b", device, *(["-j", str(jobs)] if jobs > 1 else [])] for jobs in tried]
    # Upstream has a few ids that we do not understand. The rows count them.
    ours = [arguments.conform, "--ggml", str(libraries_of(program)), "-b", device, "--partial"]

    races = CPU_RACES if is_cpu else GPU_RACES
    rows = set(arguments.only) - ({"attention", "ops", "variants"} if is_cpu else {"build"})
    if not rows:
        parser.error(f"those rows are not timed on {device}")
    if rows & {"variants", "baseline"}:
        rows.add("products")

    print(f"| Work on {device}, {cores} cores | Wall time | Target |\n|---|---|---|")
    if "one" in rows:
        single = quickest([[*ours, "-o", ONE_CASE, "--variant", "default"]] * TRIES)
        limit = "0.1 s" if is_cpu else "0.3 s beyond start-up"
        result = f"{single.seconds:.3f} s"
        if device.upper().startswith("CUDA") and (start_up := cuda_start_up()) is not None:
            result += f": {single.seconds - start_up:.3f} s beyond CUDA's {start_up:.3f} s"
        show(f"One case, best of {TRIES}", result, limit, single.status)
    with tempfile.TemporaryDirectory() as folder:
        raced = {row: race(upstream, ours, *races[row], Path(folder, f"{row}.csv")) for row in races if row in rows}
        if "variants" in rows:
            every = timed([*ours, "--cases", str(Path(folder, "products.csv")), "--output", "csv"])
            result = f"{every.seconds:.1f} s: {every.seconds / raced['products'].seconds:.1f} times one"
            show("The products under all variants", result, "at most 2.5 times", every.status)
        if "baseline" in rows:
            products = [*ours, "--cases", str(Path(folder, "products.csv")), "--variant", "default", "--output", "csv"]
            against_baseline(products, Path(folder, "baseline.csv"), raced["products"])
    for suite, variant, limit in CPU_SUITES if is_cpu else GPU_SUITES:
        if suite in rows:
            run = timed([*ours, "--suite", suite, *(["--variant", variant] if variant else []), "--output", "csv"])
            work = f"`{suite}`, {len(run.computed()):,} cases, {f'`{variant}`' if variant else 'all variants'}"
            show(work, f"{run.seconds:.1f} s", limit, run.status)
    if "build" in rows:
        new, old = first_result("HEAD"), first_result(FIRST_RELEASE)
        change = f"{abs(1 - new.seconds / old.seconds):.1%} {'less' if new.seconds < old.seconds else 'more'}"
        result = f"{new.seconds:.0f} s against {old.seconds:.0f} s: {change}"
        show("A fresh clone to its first result, beside release 0.1.0", result, "a third less", new.status)


if __name__ == "__main__":
    main()
