"""The samples that learn by reinforcement."""

import runpy
import sys

import cntk as C
import gymnasium
import pytest
from conftest import ROOT


@pytest.mark.parametrize("agent", ["dqn", "policy_gradient"])
def test_the_saved_model_balances_the_pole(tmp_path, monkeypatch, agent):
    monkeypatch.setattr(sys, "argv", [agent, "--save", str(tmp_path / "model")])
    assert runpy.run_path(str(ROOT / f"samples/python/cartpole_{agent}.py"))["main"]() == 0

    model, world, steps = C.load_model(str(tmp_path / "model")), gymnasium.make("CartPole-v1"), 0
    for seed in range(100, 105):
        state, ends = world.reset(seed=seed)[0], [False]
        while not any(ends):
            state, _, *ends, _ = world.step(int(model.eval(state[None]).argmax()))
            steps += 1
    assert steps / 5 > 400
