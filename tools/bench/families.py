"""Times whole models through Python, beside ONNX Runtime and OpenVINO. The worst comes first.

    python tools/bench/family_models.py FOLDER
    PYTHONPATH=build/python .deps/python/bin/python tools/bench/families.py FOLDER [REGEX]

The folder may hold any models, each as NAME.onnx with its inputs in NAME.npz.
"""

import re
from functools import partial
from pathlib import Path

import chart
import numpy as np
from side_by_side import Comparison, parser_for


def check(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(initial=0))


def main() -> None:
    parser = parser_for(__doc__, seconds=0.1)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the models' names")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="as a share of an output's largest value")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the ratios")
    options = parser.parse_args()
    comparison = Comparison(options)
    for path in sorted(options.folder.glob("*.onnx")):
        if re.search(options.only, path.stem):
            inputs = dict(np.load(path.with_suffix(".npz")))
            comparison.add(path.stem, str(path), inputs, partial(check, tolerance=options.tolerance))
    comparison.print_table("model", target=1)
    if options.chart:
        title = "Times as fast as the faster of ONNX Runtime and OpenVINO"
        options.chart.write_text(chart.draw(title, dict(reversed(comparison.ratios().items()))))


if __name__ == "__main__":
    main()
