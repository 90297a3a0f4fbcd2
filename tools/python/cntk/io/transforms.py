"""What an image deserialiser does to each image. Crops and scaling come before the others."""

import os
from collections.abc import Sequence
from typing import Any

__all__ = ["color", "crop", "mean", "scale"]


def _pair(value: float | Sequence[float]) -> list[float]:
    pair = list(value) if isinstance(value, Sequence) else [value, value]
    if len(pair) != 2:
        raise ValueError(f"expected a number or a pair of numbers, found {value!r}")
    return pair


def crop(
    crop_type: str = "center",
    crop_size: int | tuple[int, int] = 0,
    side_ratio: float | tuple[float, float] = 0.0,
    area_ratio: float | tuple[float, float] = 0.0,
    aspect_ratio: float | tuple[float, float] = 1.0,
    jitter_type: str = "none",
) -> dict[str, Any]:
    """`crop_type` is 'center', 'randomside', 'randomarea' or 'multiview10'. The random ones mirror half the images.

    The size is `crop_size`, (width, height), or else a ratio of the shorter side or of the area. With 'uniratio' as the
    `jitter_type`, a ratio that is a pair is drawn from that range.
    """
    return {
        "type": "Crop",
        "cropType": crop_type,
        "cropSize": _pair(crop_size),
        "sideRatio": _pair(side_ratio),
        "areaRatio": _pair(area_ratio),
        "aspectRatio": _pair(aspect_ratio),
        "jitterType": jitter_type,
    }


def scale(
    width: int,
    height: int,
    channels: int,
    interpolations: str = "linear",
    scale_mode: str = "fill",
    pad_value: int = -1,
) -> dict[str, Any]:
    """`scale_mode` is 'fill' to stretch, or 'crop' or 'pad' to keep the proportions. -1 pads with the border's pixels.

    `interpolations` is 'linear', 'nearest', 'cubic' or 'lanczos'.
    """
    return {
        "type": "Scale",
        "width": width,
        "height": height,
        "channels": channels,
        "interpolations": interpolations,
        "scaleMode": scale_mode,
        "padValue": pad_value,
    }


def mean(filename: str | os.PathLike[str]) -> dict[str, Any]:
    """Subtracts an image, which is a matrix in OpenCV's XML."""
    return {"type": "Mean", "meanFile": os.fspath(filename)}


def color(
    brightness_radius: float = 0.0, contrast_radius: float = 0.0, saturation_radius: float = 0.0
) -> dict[str, Any]:
    """Changes each at random, by up to that fraction."""
    return {
        "type": "Color",
        "brightnessRadius": brightness_radius,
        "contrastRadius": contrast_radius,
        "saturationRadius": saturation_radius,
    }
