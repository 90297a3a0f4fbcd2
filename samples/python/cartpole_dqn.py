"""Learns to balance Gymnasium's CartPole with double Q-learning. It needs `pip install gymnasium`."""

import argparse
import sys

import cntk as C
import gymnasium
import numpy as np

ACTIONS = 2
SOLVED = 475  # the mean reward that counts as solving CartPole-v1
DISCOUNT = 0.99
MEMORY = 50_000
MINIBATCH = 64
WARM_UP = 1000
EXPLORING_STEPS = 8000
STEPS_PER_TARGET = 200
STEPS_PER_TRIAL = 1000


class Agent:
    def __init__(self, state_size: int, actions: int) -> None:
        self.state, self.next_state = C.input_variable(state_size, name="state"), C.input_variable(state_size)
        self.action, self.reward, self.goes_on = (C.input_variable(()) for _ in range(3))
        network = C.layers.Sequential([*(C.layers.Dense(64, C.relu) for _ in range(2)), C.layers.Dense(actions)])
        self.values = network(self.state)
        # A lagging copy, which no learner has, judges the action that the network itself would take next.
        self.target = self.values.clone("clone", {self.state: self.next_state})
        later = C.reduce_sum(self.target * C.hardmax(C.stop_gradient(network(self.next_state))))
        wanted = C.stop_gradient(self.reward + DISCOUNT * self.goes_on * later)
        error = C.reduce_sum(self.values * C.one_hot(self.action, actions)) - wanted
        learner = C.adam(self.values.parameters, 1e-3, 0.9, variance_momentum=0.999, minibatch_size=C.learners.IGNORE)
        self.trainer = C.Trainer(self.values, C.square(error), learner)

    def act(self, state: np.ndarray) -> int:
        return int(self.values.eval(state[None]).argmax())

    def learn(self, memory: list[np.ndarray], rows: np.ndarray) -> None:
        inputs = (self.state, self.action, self.reward, self.goes_on, self.next_state)
        self.trainer.train_minibatch({each: column[rows] for each, column in zip(inputs, memory, strict=True)})

    def update_target(self) -> None:
        for lagging, current in zip(self.target.parameters, self.values.parameters, strict=True):
            lagging.value = current.value


def solves(agent: Agent, world: gymnasium.Env[np.ndarray, int], episodes: int = 100) -> bool:
    """Whether the mean reward reaches the task's threshold. It gives up as soon as the mean so far is below that."""
    total = 0.0
    for episode in range(1, episodes + 1):
        (state, _), is_over = world.reset(), False
        while not is_over:
            state, reward, has_fallen, is_late, _ = world.step(agent.act(state))
            total, is_over = total + float(reward), has_fallen or is_late
        if total / episode < SOLVED:
            break
    print(f"mean reward {total / episode:.1f} over {episode} episodes")
    return total / episode >= SOLVED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=200_000, help="give up after so many")
    parser.add_argument("--save", metavar="MODEL", help="where to write the network that solves the task")
    options = parser.parse_args()
    C.cntk_py.reset_random_seed(options.seed)
    random = np.random.default_rng(options.seed)
    world, trial = gymnasium.make("CartPole-v1"), gymnasium.make("CartPole-v1")
    trial.reset(seed=options.seed + 1)
    state, _ = world.reset(seed=options.seed)
    agent = Agent(len(state), ACTIONS)
    memory = [np.zeros((MEMORY, *shape), np.float32) for shape in (state.shape, (), (), (), state.shape)]

    for step in range(options.steps):
        explores = random.random() < max(1 - step / EXPLORING_STEPS, 0.05)
        action = int(random.integers(ACTIONS)) if explores else agent.act(state)
        next_state, reward, has_fallen, is_late, _ = world.step(action)
        for column, value in zip(memory, (state, action, reward, not has_fallen, next_state), strict=True):
            column[step % MEMORY] = value
        state = world.reset()[0] if has_fallen or is_late else next_state
        if step < WARM_UP:
            continue
        agent.learn(memory, random.integers(min(step + 1, MEMORY), size=MINIBATCH))
        if step % STEPS_PER_TARGET == 0:
            agent.update_target()
        if step % STEPS_PER_TRIAL == 0:
            print(f"step {step}: ", end="")
            if solves(agent, trial):
                if options.save:
                    agent.values.save(options.save)
                print("Solved.")
                return 0
    print("Not solved.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
