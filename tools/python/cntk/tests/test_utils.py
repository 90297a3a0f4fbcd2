"""The call with which each of CNTK's tutorials begins."""

import os

from cntk.device import cpu, gpu, try_set_default_device


def set_device_from_pytest_env() -> None:
    """If TEST_DEVICE is set, chooses the CPU for "cpu", and the first GPU for anything else."""
    if "TEST_DEVICE" in os.environ:
        try_set_default_device(cpu() if os.environ["TEST_DEVICE"] == "cpu" else gpu(0))
