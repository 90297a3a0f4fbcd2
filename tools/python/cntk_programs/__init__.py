"""Starts the programs that the package cntk carries, without the time that importing it takes."""

import os
import signal
import sys
from pathlib import Path


def _become(program: str) -> None:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent.parent / "cntk/bin" / program, [program, *sys.argv[1:]])


def evaluate() -> None:
    _become("cntk-eval")


def convert() -> None:
    _become("cntk-convert")


def train() -> None:
    _become("cntk-train")
