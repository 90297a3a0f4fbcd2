"""Times an epoch of cntk-train on several ranks of one thread each, and prints the ratios.

scaling: ResNet-20 with a fixed minibatch for each rank, beside one rank.
link: a wide perceptron on two ranks in network namespaces of their own, joined by a rate-limited link, for each way of
sending gradients. Bytes are those that one rank sends. It needs root, and iproute2.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from training import EPOCHS, WORKLOADS, later_epochs, write_data

PERCEPTRON = f"""
BrainScriptNetworkBuilder = {{
    x = Input {{16}}
    y = Input {{10}}
    z = Sequential (DenseLayer {{2048, activation = ReLU}} : DenseLayer {{2048, activation = ReLU}} :
                    DenseLayer {{2048, activation = ReLU}} : LinearLayer {{10}}) (x)
    criterionNodes = (CrossEntropyWithSoftmax (y, z))
}}
SGD = {{ maxEpochs = {EPOCHS} ; epochSize = $samples$ ; minibatchSize = $minibatch$ ; learningRatesPerMB = 0.01 }}
reader = {{
    readerType = "CNTKTextFormatReader" ; file = $data$ ; keepDataInMemory = true
    input = {{ x = {{ dim = 16 ; format = "dense" }} ; y = {{ dim = 10 ; format = "sparse" }} }}
}}
"""

FORMATS = {
    "32 bits": "DataParallelSGD=[gradientBits=32]",
    "float16": "useFp16AllReduce=true",
    "1 bit": "DataParallelSGD=[gradientBits=1]",
}
SUBNET = "10.213.0"


def trainer(build: Path, folder: Path, config: str, minibatch: int, minibatches: int, keys: str = "") -> list[object]:
    (folder / "train.cntk").write_text(f'command = train\ntrain = {{\naction = "train"{config}}}\n')
    return [
        build.resolve() / "bin/cntk-train",
        *f"configFile={folder}/train.cntk modelPath={folder}/model data={folder}/data.ctf".split(),
        *f"makeMode=false deviceId=-1 numCPUThreads=1 minibatch={minibatch} samples={minibatch * minibatches}".split(),
        "parallelTrain=true",
        f"train=[SGD=[ParallelTrain=[parallelizationMethod=DataParallelSGD;{keys}]]]",
    ]


def scaling(options: argparse.Namespace, folder: Path) -> None:
    each, minibatches = 64, 4
    write_data("resnet20", each * max(options.ranks), folder / "data.ctf")
    alone = trainer(options.build, folder, WORKLOADS["resnet20"][0], each, minibatches)
    base = min(later_epochs(alone))
    print(f"| ranks | s | share of linear speed |\n|--:|--:|--:|\n| no MPI | {base:.3f} | 100% |")
    for ranks in options.ranks:
        command = trainer(options.build, folder, WORKLOADS["resnet20"][0], each * ranks, minibatches)
        seconds = min(later_epochs([options.build / "bin/mpirun", "-n", ranks, "--bind-to", "none", *command]))
        print(f"| {ranks} | {seconds:.3f} | {base / seconds:.0%} |", flush=True)


def shell(command: str) -> str:
    return subprocess.check_output(command.split(), text=True)


@contextmanager
def two_hosts(rate: str) -> Iterator[list[str]]:
    hosts = [f"cntk{os.getpid()}-{i}" for i in (1, 2)]
    try:
        for host in hosts:
            shell(f"ip netns add {host}")
        shell(f"ip link add wire netns {hosts[0]} type veth peer name wire netns {hosts[1]}")
        for number, host in enumerate(hosts, 1):
            shell(f"ip -n {host} address add {SUBNET}.{number}/24 dev wire")
            shell(f"ip -n {host} link set wire up")
            shell(f"ip -n {host} link set lo up")
            shell(f"tc -n {host} qdisc add dev wire root tbf rate {rate} burst 1mb latency 100ms")
        yield hosts
    finally:
        for host in hosts:
            subprocess.run(["ip", "netns", "delete", host], check=False)


def link(options: argparse.Namespace, folder: Path) -> None:
    minibatch, few, many = 256, 2, 20
    rows = np.random.RandomState(1).randint(10, size=(minibatch * many, 16))
    (folder / "data.ctf").write_text("".join(f"|x {' '.join(map(str, row))} |y {row[0]}:1\n" for row in rows))
    print(f"| gradients | MB a step | times fewer | other MB an epoch | s for {many} steps | times as fast |")
    print("|---|--:|--:|--:|--:|--:|")
    with two_hosts(options.rate) as hosts:
        # It stands in for ssh. A name of its own keeps each host's files apart.
        agent = folder / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec ip netns exec {hosts[1]} unshare --uts sh -c "hostname second; $*"\n')
        agent.chmod(0o755)
        mpirun = f"ip netns exec {hosts[0]} {options.build.resolve()}/bin/mpirun --host {SUBNET}.1,{SUBNET}.2"
        mpirun += f" --bind-to none --mca plm_rsh_agent {agent} --mca pml ob1 --mca btl self,tcp"
        counter = f"ip netns exec {hosts[1]} cat /sys/class/net/wire/statistics/tx_bytes"

        def megabytes_and_seconds(keys: str, minibatches: int) -> tuple[float, float]:
            before = int(shell(counter))
            command = [*mpirun.split(), *trainer(options.build, folder, PERCEPTRON, minibatch, minibatches, keys)]
            seconds = min(later_epochs(command))
            return (int(shell(counter)) - before) / EPOCHS / 1e6, seconds

        results = []
        for name, keys in FORMATS.items():
            # Two lengths of epoch tell what a step sends from what its checkpoint does.
            (short, _), (long, seconds) = (megabytes_and_seconds(keys, count) for count in (few, many))
            step = (long - short) / (many - few)
            results.append((step, seconds))
            fewer, faster = results[0][0] / step, results[0][1] / seconds
            other = long - many * step
            print(f"| {name} | {step:.2f} | {fewer:.1f} | {other:.0f} | {seconds:.2f} | {faster:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["scaling", "link"])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--rate", default="1gbit", help="of the link, as tc writes it")
    options = parser.parse_args()
    if options.what == "link" and os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    with tempfile.TemporaryDirectory() as folder:
        (scaling if options.what == "scaling" else link)(options, Path(folder))


if __name__ == "__main__":
    main()
