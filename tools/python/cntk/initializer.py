"""How parameters get their first values.

The last `filter_rank` axes of a parameter are a filter's. The `output_rank` axes before them, or the first axes if that
rank is negative, are its outputs; the rest are its inputs. Layers fill in the ranks that are left out.
"""

import dataclasses

from cntk import _native
from cntk._types import AUTO_SEED
from cntk._unused import warn_unused

__all__ = [
    "DefaultParamInitScale",
    "bilinear",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "initializer_with_rank",
    "normal",
    "truncated_normal",
    "uniform",
    "xavier",
]

DefaultParamInitScale = 1


@dataclasses.dataclass(frozen=True)
class Initializer:
    kind: str
    scale: float
    output_rank: int | None = None
    filter_rank: int | None = None
    seed: int | None = None
    window: tuple[int, int] | None = None

    def _to_native(self) -> _native.Initializer:
        output_rank = 1 if self.output_rank is None else self.output_rank
        seed = None if self.seed == AUTO_SEED else self.seed
        return _native.Initializer(self.kind, float(self.scale), self.filter_rank or 0, output_rank, seed)


def _random(kind: str, scale: float, output_rank: int | None, filter_rank: int | None, seed: int | None) -> Initializer:
    if scale <= 0:
        raise ValueError(f"the scale of a random initializer must be positive, not {scale}")
    return Initializer(kind, scale, output_rank, filter_rank, seed)


def uniform(scale: float, seed: int | None = None) -> Initializer:
    """Between -scale and scale."""
    return _random("uniform1", scale, None, None, seed)


def truncated_normal(stdev: float, seed: int | None = None) -> Initializer:
    """Normal, but within two standard deviations of 0."""
    return _random("TruncNormal", stdev, None, None, seed)


def normal(
    scale: float, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """With the standard deviation `scale`."""
    for argument, rank in (("output_rank", output_rank), ("filter_rank", filter_rank)):
        if rank is not None:
            warn_unused(argument, "the deviation of normal() does not depend on the shape")
    return _random("normal", scale, None, None, seed)


def xavier(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """Uniform within scale * sqrt(3 / inputs)."""
    return _random("xavier", scale, output_rank, filter_rank, seed)


def glorot_uniform(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """Uniform within scale * sqrt(6 / (inputs + outputs))."""
    return _random("glorotUniform", scale, output_rank, filter_rank, seed)


def glorot_normal(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """With the standard deviation scale * sqrt(2 / (inputs + outputs))."""
    return _random("glorotNormal", scale, output_rank, filter_rank, seed)


def he_uniform(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """Uniform within scale * sqrt(6 / inputs)."""
    return _random("heUniform", scale, output_rank, filter_rank, seed)


def he_normal(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """With the standard deviation scale * sqrt(2 / inputs)."""
    return _random("heNormal", scale, output_rank, filter_rank, seed)


def bilinear(kernel_width: int, kernel_height: int) -> Initializer:
    """The filter with which a transposed convolution interpolates."""
    return Initializer("bilinear", 1, window=(kernel_height, kernel_width))


def initializer_with_rank(
    initializer: Initializer, output_rank: int | None = None, filter_rank: int | None = None
) -> Initializer:
    """A copy, with the ranks that it left out."""
    return dataclasses.replace(
        initializer,
        output_rank=output_rank if initializer.output_rank is None else initializer.output_rank,
        filter_rank=filter_rank if initializer.filter_rank is None else initializer.filter_rank,
    )
