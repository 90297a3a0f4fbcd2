# The cross compiler of `make windows`, and the libraries that are only headers. tools/cross builds the others.
name: cntk-windows
channels:
  - conda-forge
dependencies:
  - gxx_impl_win-64=14.3
  - nasm=2.16  # for libjpeg-turbo
  - cli11=2.7
  - fast_float=8.1
  - flatbuffers=25.12
  - nlohmann_json=3.12
