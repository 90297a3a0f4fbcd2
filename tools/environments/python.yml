# For the Python package, the tests, the benchmark and the Python checks. `make` installs it into .deps/python.
name: cntk-python
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - numpy=2
  - scipy
  - nanobind=2
  - onnx=1.22
  - pip
  - pillow
  - gymnasium
  - pytest
  - ruff
  - mypy
