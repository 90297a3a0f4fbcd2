"""Scores a data set on many machines with Ray Data: a session for each worker.

    python score_with_ray.py model.onnx rows/ scores/ --workers 8 --address auto

The data is Parquet, with a column for each of the model's inputs. The result has the other columns, and one for each
output; its rows are in no particular order. Every machine needs this package and `ray[data]`, but not the model's file.
"""

import argparse
import os
from typing import Any

import cntk.onnxruntime as ort
import numpy as np

# Ray reads this as it is imported.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
import ray


class Scorer:
    """Ray makes one in each worker, from the pickled session."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self.session = session
        self.inputs = [port.name for port in session.get_inputs()]
        self.outputs = [port.name for port in session.get_outputs()]

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        # A column of lists comes as an array of arrays.
        feed = {name: np.stack(batch[name]) if batch[name].dtype == object else batch[name] for name in self.inputs}
        others = {name: column for name, column in batch.items() if name not in feed}
        return others | dict(zip(self.outputs, self.session.run(None, feed), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "source", "target"):
        parser.add_argument(name)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--address", help="of a running cluster; by default one is started on this machine")
    options = parser.parse_args()

    session = ort.InferenceSession(options.model, ort.SessionOptions(intra_op_num_threads=options.threads))
    if options.address:
        ray.init(options.address)
    else:
        # One more core reads and writes.
        ray.init("local", num_cpus=options.workers * options.threads + 1, include_dashboard=False)
    scores = ray.data.read_parquet(options.source).map_batches(
        Scorer,
        fn_constructor_args=[session],
        compute=ray.data.ActorPoolStrategy(size=options.workers),
        num_cpus=options.threads,
        batch_size=options.batch,
    )
    scores.write_parquet(options.target, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
