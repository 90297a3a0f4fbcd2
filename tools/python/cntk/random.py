"""Random numbers, which are new in every call. They follow CNTK's distributions, but not its generator."""

from typing import Any

import numpy as np

from cntk._types import AUTO_SEED, TYPE_CODES, Operand, ShapeLike, as_dtype, as_seed, as_shape
from cntk.default_options import default_override_or, resolve
from cntk.ops._attributes import column_major
from cntk.ops._building import primitive
from cntk.ops.functions import Function

__all__ = ["bernoulli", "bernoulli_like", "gumbel", "gumbel_like", "normal", "normal_like", "uniform", "uniform_like"]


def _settings(kind: str, arguments: list[float], seed: int | None) -> dict[str, Any]:
    low, high = {"uniform": (arguments[0], np.inf), "bernoulli": (0, 1)}.get(kind, (0, np.inf))
    if not low <= arguments[-1] <= high or (kind == "uniform" and arguments[-1] == low):
        raise ValueError(f"there is no {kind} distribution with the arguments {arguments}")
    return {
        "randomDistributionType": kind,
        "randomDistributionArgs": np.array(arguments, float),
        "rngSeed": as_seed(seed),
    }


def _draw(shape: ShapeLike, dtype: Any, name: str, settings: dict[str, Any]) -> Function:
    if min(as_shape(shape), default=1) < 1:
        raise ValueError(f"random numbers need a fixed shape, not {shape}")
    code = TYPE_CODES[as_dtype(resolve(None, "dtype", dtype))]
    return primitive(
        "RandomDistribution", [], name, newShape=column_major(as_shape(shape)), newDataType=code, **settings
    )


def uniform(
    shape: ShapeLike,
    dtype: Any = default_override_or(np.float32),
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = AUTO_SEED,
    name: str = "",
) -> Function:
    """Between `low` and `high`."""
    return _draw(shape, dtype, name, _settings("uniform", [low, high], seed))


def uniform_like(
    x: Operand, low: float = 0.0, high: float = 1.0, seed: int | None = AUTO_SEED, name: str = ""
) -> Function:
    """As `uniform`, with the shape and dynamic axes of `x`."""
    return primitive("RandomDistribution", [x], name, **_settings("uniform", [low, high], seed))


def normal(
    shape: ShapeLike,
    dtype: Any = default_override_or(np.float32),
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int | None = AUTO_SEED,
    name: str = "",
) -> Function:
    """With the standard deviation `scale`."""
    return _draw(shape, dtype, name, _settings("normal", [mean, scale], seed))


def normal_like(
    x: Operand, mean: float = 0.0, scale: float = 1.0, seed: int | None = AUTO_SEED, name: str = ""
) -> Function:
    """As `normal`, with the shape and dynamic axes of `x`."""
    return primitive("RandomDistribution", [x], name, **_settings("normal", [mean, scale], seed))


def gumbel(
    shape: ShapeLike,
    dtype: Any = default_override_or(np.float32),
    loc: float = 0.0,
    scale: float = 1.0,
    seed: int | None = AUTO_SEED,
    name: str = "",
) -> Function:
    """loc - scale * log(-log(u)), where u is uniform."""
    return _draw(shape, dtype, name, _settings("gumbel", [loc, scale], seed))


def gumbel_like(
    x: Operand, loc: float = 0.0, scale: float = 1.0, seed: int | None = AUTO_SEED, name: str = ""
) -> Function:
    """As `gumbel`, with the shape and dynamic axes of `x`."""
    return primitive("RandomDistribution", [x], name, **_settings("gumbel", [loc, scale], seed))


def bernoulli(
    shape: ShapeLike,
    dtype: Any = default_override_or(np.float32),
    mean: float = 0.5,
    seed: int | None = AUTO_SEED,
    name: str = "",
) -> Function:
    """1 with the probability `mean`, and otherwise 0."""
    return _draw(shape, dtype, name, _settings("bernoulli", [mean], seed))


def bernoulli_like(x: Operand, mean: float = 0.5, seed: int | None = AUTO_SEED, name: str = "") -> Function:
    """As `bernoulli`, with the shape and dynamic axes of `x`."""
    return primitive("RandomDistribution", [x], name, **_settings("bernoulli", [mean], seed))
