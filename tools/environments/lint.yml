# For the C++ checks. `make lint` installs it into .deps/lint.
name: cntk-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - clang=22.1
  - llvm-tools=22.1  # names the functions in a sanitizer's report
