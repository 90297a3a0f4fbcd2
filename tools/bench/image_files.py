"""JPEG files for the benchmarks that read them. Needs Pillow."""

from pathlib import Path

import numpy as np
from PIL import Image

IMAGES = 1024


def write_images(folder: Path, width: int = 500, height: int = 375) -> None:
    """Blots with some grain, which compress about as well as photographs. They go in images/all, and map.txt."""
    random = np.random.default_rng(0)
    (folder / "images/all").mkdir(parents=True)
    for i in range(IMAGES):
        blots = Image.fromarray(random.integers(20, 236, (height // 12, width // 12, 3), np.uint8))
        grain = random.integers(-12, 12, (height, width, 1), np.int16)
        pixels = (np.asarray(blots.resize((width, height))) + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"images/all/{i}.jpg", quality=92)
    (folder / "map.txt").write_text("".join(f"images/all/{i}.jpg\t{i % 2}\n" for i in range(IMAGES)))
