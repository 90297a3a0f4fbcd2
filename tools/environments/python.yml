# For the Python package, the tests, the benchmark and the Python checks. `make` installs it into .deps/python.
name: cntk-python
channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=2.4
  - scipy=1.17
  - nanobind=2.12
  - pip=26.2
  - pillow=12.3
  - gymnasium=1.2
  - pytest=9.1
  - pytest-xdist=3.8
  - ruff=0.16
  - mypy=2.3
