"""Writes the data of the sample configs into the folder `data`."""

import math
import random
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(__file__).parent / "data"

CITIES = ["lima", "oslo", "cairo", "perth", "quito", "delhi"]
DAYS = ["monday", "friday", "sunday"]
WORDS = ["fly", "please", "from", "to", "on", "is", "home", "next", *CITIES, *DAYS]
TAGS = ["other", "origin", "destination", "day"]
LETTERS = ["<s>", "</s>", *"abcdef"]

Sequence = list[str]


def spiral_point() -> Sequence:
    arm = random.randrange(3)
    radius = random.uniform(0.15, 1)
    angle = 2 * math.pi * arm / 3 + 4 * radius + random.gauss(0, 0.2)
    return [f"|point {radius * math.cos(angle):.3f} {radius * math.sin(angle):.3f} |arm {arm}:1"]


def drawing() -> Sequence:
    """A box, a plus or a cross, five pixels wide, anywhere on a noisy image of 10 by 10."""
    kind = random.randrange(3)
    centre_x, centre_y = random.randint(2, 7), random.randint(2, 7)

    def is_drawn(x: int, y: int) -> bool:
        near, far = sorted((abs(x - centre_x), abs(y - centre_y)))
        return far <= 2 and (far == 2, near == 0, near == far)[kind]

    pixels = [random.randint(0, 3) + 6 * is_drawn(x, y) for y in range(10) for x in range(10)]
    return [f"|image {' '.join(map(str, pixels))} |kind {kind}:1"]


def request() -> Sequence:
    """The role of a city is told by the word before it, or by those after it."""
    origin, destination = (random.choice(CITIES), "origin"), (random.choice(CITIES), "destination")
    phrases = [
        random.choice([[("from", "other"), origin], [origin, ("is", "other"), ("home", "other")]]),
        random.choice([[("to", "other"), destination], [destination, ("is", "other"), ("next", "other")]]),
        *[[("on", "other"), (random.choice(DAYS), "day")], [("please", "other")]][: random.randint(0, 2)],
    ]
    random.shuffle(phrases)
    pairs = [("fly", "other"), *(pair for phrase in phrases for pair in phrase)]
    return [f"|words {WORDS.index(word)}:1 |tags {TAGS.index(tag)}:1" for word, tag in pairs]


def reversal() -> Sequence:
    letters = [random.randrange(2, len(LETTERS)) for _ in range(random.randint(2, 6))]
    return [f"|x {x}:1 |y {y}:1" for x, y in zip([0, *letters, 1], [0, *reversed(letters), 1], strict=True)]


def motif(index: int) -> str:
    """A FASTA record of class 1 if its bases hold TATA, as every other one does."""
    while True:
        bases = "".join(random.choices("ACGT", k=random.randint(12, 24)))
        if ("TATA" in bases) == index % 2:
            return f">piece{index} {index % 2}\n{bases}\n"


def write(name: str, make: Callable[[], Sequence], training: int, testing: int) -> None:
    for part, count in ("train", training), ("test", testing):
        lines = [f"{index} {line}\n" for index in range(count) for line in make()]
        (FOLDER / f"{name}.{part}.ctf").write_text("".join(lines))


def main() -> None:
    random.seed(1)
    FOLDER.mkdir(exist_ok=True)
    write("spirals", spiral_point, 900, 300)
    write("drawings", drawing, 300, 100)
    write("requests", request, 200, 50)
    write("reversals", reversal, 600, 50)
    for part, count in ("train", 400), ("test", 100):
        (FOLDER / f"motifs.{part}.fa").write_text("".join(map(motif, range(count))))
    for name, labels in ("tags", TAGS), ("letters", LETTERS):
        (FOLDER / f"{name}.txt").write_text("\n".join(labels) + "\n")


if __name__ == "__main__":
    main()
