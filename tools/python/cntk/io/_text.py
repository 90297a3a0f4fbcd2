"""Writes CNTK's text format."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def _sample_text(alias: str, sample: object) -> str:
    if isinstance(sample, Mapping):
        return " ".join(f"{index}:{value}" for index, value in sorted(sample.items()))
    numbers = np.ravel(np.asarray(sample))
    if numbers.dtype.kind not in "iuf":
        raise ValueError(f"a sample of {alias!r} must be an array of numbers, or a dictionary from indices to numbers")
    return " ".join(map(str, numbers))


def sequence_to_cntk_text_format(seq_idx: int, alias_tensor_map: Mapping[str, Sequence[Any]]) -> str:
    """The lines of one sequence. Each stream is a list of samples: arrays, or if sparse, dictionaries by index."""
    streams = sorted(alias_tensor_map.items())
    return "\n".join(
        f"{seq_idx}\t"
        + " ".join(
            f"|{alias} {_sample_text(alias, samples[frame])}" for alias, samples in streams if frame < len(samples)
        )
        for frame in range(max((len(samples) for _, samples in streams), default=0))
    )
