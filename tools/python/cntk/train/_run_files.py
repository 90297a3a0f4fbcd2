"""Which checkpoints are a session's own. Names alone don't tell: "fold10" may be the first of the run "fold1"."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cntk._native import training as native
from cntk.train import _notes

_KEY = "TrainingRun"


class _Stamp(NamedTuple):
    run: str | None
    """The name that its session had for its checkpoints. Not every checkpoint says."""
    attempt: int
    """Rises each time that a run of this name starts afresh."""
    samples: float


class RunFiles:
    def __init__(self, path: str, numbers_files: bool) -> None:
        self._path, self._name, self._numbers_files = path, Path(path).name, numbers_files
        self._attempt = 1

    @contextmanager
    def taken(self, locks: bool) -> Iterator[None]:
        """Keeps other runs away, or raises an error if one is under way."""
        lock = native.RunLock(self._path) if locks else None
        try:
            yield
        finally:
            del lock

    def begin(self, restores: bool) -> str | None:
        """The checkpoint to go on from, if any. Raises an error if the run would replace another's."""
        own = {}
        for number, stamp in self._stamps().items():
            may_replace = number == "" or self._numbers_files
            # One that has been renamed to this run's name is meant for it.
            if stamp.run not in (None, self._name) and re.fullmatch(rf"{re.escape(stamp.run)}\d*", self._name + number):
                if may_replace:
                    raise ValueError(
                        f"{self._path}{number} is a checkpoint of the run {stamp.run!r}; give this one another filename"
                    )
            elif may_replace or stamp.run == self._name:
                own[self._path + number] = stamp.attempt, stamp.samples
        latest = max(own, key=own.__getitem__, default=None)
        if latest is not None:
            self._attempt = max(own[latest][0] + (0 if restores else 1), 1)
        return latest if restores else None

    def stamp(self, samples: int) -> dict[str, Any]:
        """For a checkpoint's state."""
        return {_KEY: _Stamp(self._name, self._attempt, samples)}

    def _stamps(self) -> dict[str, _Stamp]:
        """By the digits, if any, that follow the run's name."""
        stamps = {}
        for file in sorted(Path(self._path).parent.glob("*.ckp")):
            if match := re.fullmatch(rf"{re.escape(self._name)}(\d*)\.ckp", file.name):
                state = _notes.decode(native.checkpoint_note(str(file))).get("external", {})
                stamps[match[1]] = _Stamp(*state.get(_KEY, (None, 0, float(match[1] or "inf"))))
        return stamps
