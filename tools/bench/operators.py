"""Times each ONNX operator alone, through Python, beside ONNX Runtime and OpenVINO. The worst comes first.

PYTHONPATH=build/python .deps/python/bin/python tools/bench/operators.py [REGEX]
"""

import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from operator_cases import all_cases
from side_by_side import Comparison, parser_for


def main() -> None:
    parser = parser_for(__doc__, seconds=0.03)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the cases' names")
    options = parser.parse_args()
    comparison = Comparison(options)
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(all_cases()):
            if re.search(options.only, case.name):
                model, inputs = case.made()
                onnx.save(model, path := str(Path(folder, f"{number}.onnx")))
                comparison.add(case.name, path, inputs, partial(np.testing.assert_allclose, rtol=1e-3, atol=2e-3))
    comparison.print_table("operator", target=0.8)


if __name__ == "__main__":
    main()
