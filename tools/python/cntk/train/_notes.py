"""A script's own state, as the text that a checkpoint holds. Reading it runs no code, as a pickle would."""

import base64
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError(f"the keys of a checkpoint's state must be strings, but they are {list(value)}")
        return {"dict": {key: _plain(part) for key, part in value.items()}}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, np.ndarray):
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return {"npy": base64.b64encode(file.getvalue()).decode()}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(f"a checkpoint holds numbers, strings, arrays, lists and dictionaries, not {type(value).__name__}")


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return [_restored(part) for part in value]
    if not isinstance(value, dict):
        return value
    if "npy" in value:
        return np.load(io.BytesIO(base64.b64decode(value["npy"])), allow_pickle=False)
    return {key: _restored(part) for key, part in value["dict"].items()}


def encode(state: Mapping[str, Any]) -> str:
    return json.dumps(_plain(state))


def decode(note: str) -> dict[str, Any]:
    return dict(_restored(json.loads(note))) if note else {}
