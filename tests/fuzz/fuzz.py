"""Runs the coverage-guided fuzz targets, one on each core. Use it through `make fuzz`."""

import argparse
import hashlib
import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import LARGEST, TARGETS, TESTS, onnx_seeds, seeds_in

# Their files are the seeds.
WRITING_TESTS = ["formats/test_v1.py", "readers", "brainscript", "ndl", "training/test_resuming.py"]


def gather(written: Path, corpora: Path) -> None:
    """`written` has the files of the tests, which are run if it does not exist."""
    if not written.exists():
        subprocess.run([sys.executable, "-m", "pytest", "-q", f"--basetemp={written}", *WRITING_TESTS], cwd=TESTS)
    folders = [written, TESTS / "fixtures", TESTS / "fuzz/seeds", TESTS.parent / "samples"]
    for target, data in itertools.chain(onnx_seeds(), *map(seeds_in, folders)):
        (corpora / target).mkdir(parents=True, exist_ok=True)
        (corpora / target / hashlib.sha1(data).hexdigest()).write_bytes(data)


def fuzz(program: Path, target: str, work: Path, seconds: int) -> list[Path]:
    """Goes on after a fault. Gives the inputs that cause one."""
    faults = work / "faults" / target
    faults.mkdir(parents=True, exist_ok=True)
    options = (
        f"-fork=1 -ignore_crashes=1 -timeout=30 -malloc_limit_mb=1100 -max_len={LARGEST} -max_total_time={seconds}"
    )
    log = subprocess.run(
        [program, *options.split(), f"-artifact_prefix={faults}/", work / "corpora" / target],
        env=os.environ | {"CNTK_FUZZ_TARGET": target},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    ).stderr.decode(errors="replace")
    (work / f"{target}.log").write_text(log)
    found = sorted(faults.iterdir())
    inputs, edges = re.findall(r"^#(\d+): cov: (\d+)", log, re.MULTILINE)[-1]
    print(f"{target}: {inputs} inputs, {edges} edges, {len(found)} faults", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "build", type=Path, help="the build with sanitizers; corpora and faults stay in its folder fuzz"
    )
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    work = build / "fuzz"
    if not (work / "corpora").exists():
        work.mkdir(exist_ok=True)
        gather(work / "written", work / "corpora")
    program = build / "bin/cntk-fuzz"
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        each_target = pool.map(lambda target: fuzz(program, target, work, arguments.seconds), arguments.targets)
    found = list(itertools.chain.from_iterable(each_target))
    for path in found:
        print(f"CNTK_FUZZ_TARGET={path.parent.name} {program} {path}")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
