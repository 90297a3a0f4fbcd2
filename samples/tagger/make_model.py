"""Makes this folder's files: trains a slot tagger on sentences from a toy grammar. Run it with CNTK 2.7's Python."""

import os
import random
from typing import List, Tuple

import cntk

CITIES = ["lima", "oslo", "cairo", "perth", "quito"]
DAYS = ["monday", "friday", "sunday"]
WORDS = ["fly", "please", "from", "to", "on", *CITIES, *DAYS]
TAGS = ["other", "origin", "destination", "day"]


def sentence() -> List[Tuple[str, str]]:
    phrases = [
        [("from", "other"), (random.choice(CITIES), "origin")],
        [("to", "other"), (random.choice(CITIES), "destination")],
    ]
    phrases += [[("on", "other"), (random.choice(DAYS), "day")], [("please", "other")]][: random.randint(0, 2)]
    random.shuffle(phrases)
    return [("fly", "other")] + [pair for phrase in phrases for pair in phrase]


def main() -> None:
    os.chdir(os.path.dirname(os.path.abspath(__file__)))
    random.seed(1)
    cntk.cntk_py.set_fixed_random_seed(1)
    words = cntk.sequence.input_variable(len(WORDS), is_sparse=True, name="words")
    tags = cntk.sequence.input_variable(len(TAGS), is_sparse=True, name="tags")
    layers = [cntk.layers.Embedding(8), cntk.layers.Recurrence(cntk.layers.LSTM(8)), cntk.layers.Dense(len(TAGS))]
    scores = cntk.layers.Sequential(layers)(words)
    learner = cntk.sgd(scores.parameters, 1.0)
    trainer = cntk.Trainer(scores, (cntk.cross_entropy_with_softmax(scores, tags), None), [learner])
    for _ in range(1500):
        batch = [sentence() for _ in range(16)]
        said = cntk.Value.one_hot([[WORDS.index(word) for word, _ in pairs] for pairs in batch], len(WORDS))
        meant = cntk.Value.one_hot([[TAGS.index(tag) for _, tag in pairs] for pairs in batch], len(TAGS))
        trainer.train_minibatch({words: said, tags: meant})
    cntk.softmax(scores, name="tag").save("tagger.model")

    with open("tags.txt", "w") as file:
        file.writelines(tag + "\n" for tag in TAGS)
    with open("sentences.ctf", "w") as file:
        for number in range(3):
            for word, tag in sentence():
                file.write(f"{number} |words {WORDS.index(word)}:1 |tags {TAGS.index(tag)}:1 |# {word}: {tag}\n")


if __name__ == "__main__":
    main()
