# The cross compiler of `make arm64`, its emulator, and the libraries that are only headers.
name: cntk-arm64
channels:
  - conda-forge
dependencies:
  - gxx_impl_linux-aarch64=14.3
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64=10.2
  - cli11=2.7
  - fast_float=8.1
  - flatbuffers=25.12
  - nlohmann_json=3.12
