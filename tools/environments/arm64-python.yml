# For building and testing the Python package in `make arm64`.
name: cntk-arm64-python
platform: linux-aarch64
channels:
  - conda-forge
dependencies:
  - python=3.13
  - numpy=2
  - scipy=1.17
  - nanobind=2.12
  - pytest=9.1
