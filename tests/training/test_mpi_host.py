"""The MPI module in a program that uses MPI itself, as one with mpi4py does. Run as a script, this file is a rank."""

import ctypes
import subprocess
import sys

SERIALIZED, MULTIPLE = 2, 3
SUM_FLOATS = 0


class Calls(ctypes.Structure):
    """The first members of cntk_mpi_calls."""

    _fields_ = (
        ("join", ctypes.CFUNCTYPE(ctypes.c_char_p, *[ctypes.c_void_p] * 3)),
        ("leave", ctypes.CFUNCTYPE(None)),
        ("abort", ctypes.c_void_p),
        ("start", ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)),
        ("is_done", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)),
    )


def host(module, level):
    library = ctypes.CDLL(module, ctypes.RTLD_GLOBAL)
    calls = Calls.in_dll(library, "cntk_calls_1")
    rank, size = ctypes.c_int(), ctypes.c_int()

    def join():
        return calls.join(None, ctypes.byref(rank), ctypes.byref(size))

    library.MPI_Init_thread(None, None, level, ctypes.byref(ctypes.c_int()))
    if level == MULTIPLE:
        assert join() is None
        term, total = ctypes.c_float(rank.value + 1), ctypes.c_float()
        request = calls.start(SUM_FLOATS, ctypes.byref(term), ctypes.byref(total), 1)
        while not calls.is_done(request):
            pass
        assert (size.value, total.value) == (2, 3)
        calls.leave()
    else:
        assert b"without MPI_THREAD_MULTIPLE" in join()
    assert library.MPI_Finalize() == 0
    assert b"already ended" in join()


def test_a_host_that_has_started_mpi_keeps_it():
    import pytest
    from conftest import BUILD
    from test_parallel import ENVIRONMENT, MPIRUN

    if not MPIRUN[0].exists():
        pytest.skip("this build has no MPI")
    for level in (MULTIPLE, SERIALIZED):
        rank = [sys.executable, __file__, BUILD / "lib/libcntktrain_mpi.so", str(level)]
        subprocess.run([*MPIRUN, "-n", "2", *rank], env=ENVIRONMENT, check=True, timeout=120)


if __name__ == "__main__":
    host(sys.argv[1], int(sys.argv[2]))
