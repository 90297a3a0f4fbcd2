"""Learns to balance Gymnasium's CartPole by the gradient of the policy. It needs `pip install gymnasium`."""

import argparse
import sys

import cntk as C
import gymnasium
import numpy as np

ACTIONS = 2
SOLVED = 475  # the mean reward that counts as solving CartPole-v1
DISCOUNT = 0.99
EPISODES_PER_UPDATE = 5
EPISODES_JUDGED = 100


def play(
    policy: C.Function, world: gymnasium.Env[np.ndarray, int], random: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """The states, actions and rewards of one episode."""
    steps, (state, _), is_over = [], world.reset(), False
    while not is_over:
        action = int(random.random() >= policy.eval(state[None])[0, 0])
        next_state, reward, has_fallen, is_late, _ = world.step(action)
        steps.append((state, action, reward))
        state, is_over = next_state, has_fallen or is_late
    return tuple(np.array(column, np.float32) for column in zip(*steps, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=1000, help="give up after so many")
    parser.add_argument("--save", metavar="MODEL", help="where to write the policy that solves the task")
    options = parser.parse_args()
    C.cntk_py.reset_random_seed(options.seed)
    random = np.random.default_rng(options.seed)
    world = gymnasium.make("CartPole-v1")
    state_size = len(world.reset(seed=options.seed)[0])

    network = C.layers.Sequential([C.layers.Dense(32, C.tanh), C.layers.Dense(ACTIONS)])
    policy = C.softmax(network(C.input_variable(state_size, name="state")))

    # Each episode is a sequence, so a recurrence from its end gives every step its discounted reward.
    inputs = states, actions, rewards = [C.sequence.input_variable(shape) for shape in (state_size, (), ())]
    returns = C.layers.Recurrence(lambda later, now: now + DISCOUNT * later, go_backwards=True)(rewards)
    advantage = returns - C.reduce_mean(returns, C.Axis.all_axes())
    loss = C.cross_entropy_with_softmax(network(states), C.one_hot(actions, ACTIONS)) * advantage
    learner = C.adam(loss.parameters, 0.01, 0.9, variance_momentum=0.999, minibatch_size=C.learners.IGNORE)
    trainer = C.Trainer(None, loss, learner)

    scores: list[float] = []
    for update in range(1, options.updates + 1):
        episodes = [play(policy, world, random) for _ in range(EPISODES_PER_UPDATE)]
        scores += [episode[-1].sum() for episode in episodes]
        mean = np.mean(scores[-EPISODES_JUDGED:])
        is_solved = len(scores) >= EPISODES_JUDGED and mean >= SOLVED
        if update % 10 == 0 or is_solved:
            print(f"episode {len(scores)}: mean reward {mean:.1f} over the last {min(len(scores), EPISODES_JUDGED)}")
        if is_solved:
            if options.save:
                policy.save(options.save)
            print("Solved.")
            return 0
        trainer.train_minibatch({each: [episode[index] for episode in episodes] for index, each in enumerate(inputs)})
    print("Not solved.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
