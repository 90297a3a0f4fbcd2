"""The package in someone else's process, which forks, exits and has its own locale and floating-point mode."""

import os
import subprocess
import sys
import textwrap

import pytest
from conftest import BUILD

PRELUDE = """
import atexit, os, signal, threading, time
import cntk as C, numpy as np

C.try_set_default_device(C.cpu())
x = C.input_variable(300)
model, rows = C.layers.Dense(300, init=0.5)(x), np.ones((200, 300), np.float32)

class Through(C.ops.functions.UserFunction):
    def __init__(self, operand, hook):
        super().__init__([operand])
        self.hook = hook
    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, np.float32, self.inputs[0].dynamic_axes)]
    def forward(self, argument, device=None, outputs_to_retain=None):
        self.hook()
        return None, argument
    def backward(self, state, gradient):
        self.hook()
        return gradient

def through(hook):
    return C.user_function(Through(model, hook))

def trainer_of(z):
    return C.Trainer(z, (C.reduce_mean(z), None), [C.sgd(z.parameters, 0.01)])

def forever(work):
    has_worked = threading.Event()
    def repeat():
        while True:
            work()
            has_worked.set()
    threading.Thread(target=repeat, daemon=True).start()
    has_worked.wait()

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if work() else 1)
    assert os.waitpid(child, 0)[1] == 0
"""


def run_script(script, folder, **variables):
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python"), "PYTHONDONTWRITEBYTECODE": "1", **variables}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


BUSY = {
    "scoring": "forever(lambda: model.eval(rows))",
    "training": "trainer = trainer_of(model); forever(lambda: trainer.train_minibatch({x: rows}))",
    "in a user's function": "z = through(lambda: time.sleep(0.01)); forever(lambda: z.eval(rows))",
}


@pytest.mark.parametrize("work", BUSY)
def test_python_exits_while_a_thread_is_busy(work, tmp_path):
    run_script(BUSY[work], tmp_path)


def test_python_exits_while_a_users_function_waits_for_ever(tmp_path):
    script = """
        waits = threading.Event()
        z = through(lambda: (waits.set(), time.sleep(1000)))
        threading.Thread(target=z.eval, args=[rows], daemon=True).start()
        waits.wait()
    """
    run_script(script, tmp_path)


def test_an_exit_function_may_wait_for_a_thread_that_scores(tmp_path):
    script = """
        asked = threading.Event()
        worker = threading.Thread(target=lambda: (asked.wait(), print(model.eval(rows)[0, 0])), daemon=True)
        worker.start()
        atexit.register(lambda: (asked.set(), worker.join()))
    """
    assert run_script(script, tmp_path) == "150.0\n"


def test_a_child_scores_and_trains_with_what_its_parent_has_used(tmp_path):
    script = """
        trainer = trainer_of(model)
        trainer.train_minibatch({x: rows})
        before = model.eval(rows)
        in_child(lambda: (model.eval(rows) == before).all())
        in_child(lambda: trainer.train_minibatch({x: rows}) and (model.eval(rows) < before).all())
    """
    run_script(script, tmp_path)


def test_a_child_goes_on_reading_where_its_parent_was(tmp_path):
    (tmp_path / "data.ctf").write_text("".join(f"|n {number}\n" for number in range(3000)))
    script = """
        def opened():
            text = C.io.CTFDeserializer("data.ctf", C.io.StreamDefs(n=C.io.StreamDef("n", 1)))
            text["chunkSizeInBytes"] = 500
            return C.io.MinibatchSource(text, randomization_window_in_chunks=2)
        def read(source, count):
            return [source.next_minibatch(10)[source["n"]].asarray().tolist() for _ in range(count)]
        source, expected = opened(), read(opened(), 400)
        assert read(source, 5) == expected[:5]
        in_child(lambda: read(source, 395) == expected[5:])
        in_child(lambda: globals().pop("source") is not None)
        assert read(source, 395) == expected[5:]
    """
    run_script(script, tmp_path)


def test_a_fork_waits_for_another_threads_call(tmp_path):
    script = """
        forever(lambda: model.eval(rows))
        for _ in range(5):
            in_child(lambda: (model.eval(rows) == 150).all())
    """
    run_script(script, tmp_path)


def test_a_users_function_trains_with_subnormal_numbers(tmp_path):
    script = """
        trainer_of(through(lambda: print(float("4e-308") / 8))).train_minibatch({x: rows})
    """
    assert run_script(script, tmp_path).split() == ["5e-309"] * 2


def test_the_only_task_of_a_slurm_step_needs_no_mpi(tmp_path):
    script = "print(C.Communicator.num_workers(), 'libmpi' in open('/proc/self/maps').read())"
    assert run_script(script, tmp_path, SLURM_JOBID="7", SLURM_STEP_NUM_TASKS="1") == "1 False\n"
