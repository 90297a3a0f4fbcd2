"""Runs under CNTK 2.7: cntk_peer.py WORKLOAD BATCH THREADS SECONDS OUTPUTS.npz.

Prints its time, and leaves model.cntk beside the outputs.
"""

import json
import os
import sys
from typing import Any, List

import cntk
import numpy as np
from workloads import WORDS, WORKLOADS, median_milliseconds


def parameter(array: Any) -> Any:
    return cntk.parameter(init=np.ascontiguousarray(array))


class CntkOps:
    relu = staticmethod(cntk.relu)
    add = staticmethod(cntk.plus)

    def conv(self, x: Any, kernel: Any, stride: int, groups: int) -> Any:
        assert groups == 1
        return cntk.convolution(
            parameter(kernel), x, strides=(kernel.shape[1], stride, stride), auto_padding=[False, True, True]
        )

    def max_pool(self, x: Any, size: int) -> Any:
        return cntk.pooling(x, cntk.MAX_POOLING, (size, size), (2, 2), auto_padding=[False, True, True])

    def time_first(self, x: Any) -> Any:
        return x

    batch_first = time_first

    def batch_norm(self, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
        statistics = parameter(scale), parameter(bias), cntk.constant(mean), cntk.constant(variance)
        return cntk.batch_normalization(x, *statistics, spatial=True, running_count=cntk.constant(1))

    def global_mean(self, x: Any) -> Any:
        return cntk.reshape(cntk.pooling(x, cntk.AVG_POOLING, x.shape[1:]), x.shape[0])

    def dense(self, x: Any, matrix: Any, bias: Any) -> Any:
        return cntk.times(x, parameter(matrix)) + parameter(bias)

    def embed(self, words: Any, table: Any) -> Any:
        return cntk.times(words, parameter(table))

    def lstm(self, x: Any, directions: List[List[Any]]) -> Any:
        outputs = []
        for backwards, arrays in enumerate(directions):
            cell = cntk.layers.LSTM(arrays[1].shape[1])
            outputs.append(cntk.layers.Recurrence(cell, go_backwards=bool(backwards))(x))
            by_name = {weights.name: weights for weights in outputs[-1].parameters}
            for position, name in enumerate("WHb"):
                i, f, c, o = np.split(arrays[position], 4)
                by_name[name].value = np.ascontiguousarray(np.concatenate([i, c, f, o]).T)
        return cntk.splice(*outputs)

    def projected_lstm(self, x: Any, inputs: Any, states: Any, bias: Any, projection: Any, peepholes: Any) -> Any:
        cell = cntk.layers.LSTM(projection.shape[0], cell_shape=projection.shape[1], use_peepholes=True)
        y = cntk.layers.Recurrence(cell)(x)
        arrays = dict(zip(("Ci", "Cf", "Co"), peepholes), P=projection.T)
        for name, array in zip("WHb", (inputs, states, bias)):
            i, f, c, o = np.split(array, 4)
            arrays[name] = np.concatenate([i, c, f, o]).T
        earlier = {weights.uid for weights in x.parameters} if isinstance(x, cntk.Function) else set()
        for weights in y.parameters:
            if weights.uid not in earlier:
                weights.value = np.ascontiguousarray(arrays[weights.name])
        return y


def main() -> None:
    name, batch, threads, seconds, outputs = sys.argv[1:]
    cntk.cntk_py.set_max_num_cputhreads(int(threads))
    workload = WORKLOADS[name]
    inputs = workload.inputs(int(batch))
    if workload.kind == "words":
        x = cntk.sequence.input_variable(WORDS, is_sparse=True, name="x")
        value = cntk.Value.one_hot(inputs.tolist(), WORDS)
    elif workload.kind == "frames":
        x = cntk.sequence.input_variable(inputs.shape[2], name="x")
        value = cntk.Value.create(x, list(inputs))
    else:
        x = cntk.input_variable(inputs.shape[1:], name="x")
        value = cntk.Value.create(x, inputs)
    model = workload.build(CntkOps(), x)
    model.save(os.path.join(os.path.dirname(outputs), "model.cntk"))
    milliseconds = median_milliseconds(lambda: model.eval({x: value}, as_numpy=False), float(seconds))
    np.savez(outputs, result=np.array(model.eval({x: value})))
    print(json.dumps({"device": "CNTK 2.7", "median_ms": milliseconds}))


if __name__ == "__main__":
    main()
