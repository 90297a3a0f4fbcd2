"""Times an epoch of cntk-train on several ranks of one thread each, and prints the ratios.

scaling: ResNet-20 on JPEG files with a fixed minibatch for each rank, beside one rank. Separate runs at the same time,
which exchange nothing, show what the machine itself allows.
link: a wide perceptron on two ranks in network namespaces of their own, joined by a rate-limited link, for each way of
sending gradients. Bytes are those that one rank sends. It needs root, and iproute2.
memory: the same two ranks, joined by shared memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from image_files import write_images
from training import EPOCHS, WORKLOADS, later_epochs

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

IMAGE_READER = """
reader = { deserializers = ({
    type = "ImageDeserializer" ; file = "$folder$/map.txt"
    input = {
        x = { transforms = ({ type = "Crop" ; cropType = "randomSide" ; sideRatio = 0.8 ; jitterType = "uniRatio" } :
                            { type = "Scale" ; width = 32 ; height = 32 ; channels = 3 } : { type = "Transpose" }) }
        y = { labelDim = 10 }
    }
}) }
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
    each, minibatches = 64, 8
    write_images(folder, 40, 40)
    config = WORKLOADS["resnet20"][0].partition("reader = ")[0] + IMAGE_READER.replace("$folder$", str(folder))

    def seconds(*first: object, minibatch: int = each) -> float:
        own = Path(tempfile.mkdtemp(dir=folder))
        return min(later_epochs([*first, *trainer(options.build, own, config, minibatch, minibatches)]))

    base = seconds()
    print("| ranks | s | share of linear speed | that of as many separate runs |\n|--:|--:|--:|--:|")
    print(f"| no MPI | {base:.3f} | 100% | |")
    for ranks in options.ranks:
        together = seconds(*launcher(options, ranks), minibatch=each * ranks)
        with ThreadPoolExecutor(ranks) as pool:
            apart = max(pool.map(lambda _: seconds(), range(ranks)))
        print(f"| {ranks} | {together:.3f} | {base / together:.0%} | {base / apart:.0%} |", flush=True)


def launcher(options: argparse.Namespace, ranks: int) -> list[object]:
    return [options.build / "bin/mpirun", "-n", ranks, "--oversubscribe", "--bind-to", "none"]


def write_rows(count: int, folder: Path) -> None:
    rows = np.random.RandomState(1).randint(10, size=(count, 16))
    (folder / "data.ctf").write_text("".join(f"|x {' '.join(map(str, row))} |y {row[0]}:1\n" for row in rows))


def memory(options: argparse.Namespace, folder: Path) -> None:
    minibatch, minibatches = 256, 10
    write_rows(minibatch * minibatches, folder)
    print(f"| gradients | s for {minibatches} steps | times as fast |\n|---|--:|--:|")
    times = []
    for name, keys in FORMATS.items():
        command = trainer(options.build, folder, PERCEPTRON, minibatch, minibatches, keys)
        times.append(min(later_epochs([*launcher(options, 2), *command])))
        print(f"| {name} | {times[-1]:.2f} | {times[0] / times[-1]:.2f} |", flush=True)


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
    write_rows(minibatch * many, folder)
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
    parser.add_argument("what", choices=["scaling", "link", "memory"])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--rate", default="1gbit", help="of the link, as tc writes it")
    options = parser.parse_args()
    if options.what == "link" and os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    with tempfile.TemporaryDirectory() as folder:
        {"scaling": scaling, "link": link, "memory": memory}[options.what](options, Path(folder))


if __name__ == "__main__":
    main()
