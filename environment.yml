# What `make` installs into .deps/. Every package comes from conda-forge.
name: cntk
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx=14
  - sysroot_linux-64=2.28
  - cmake>=3.28
  - ninja
  - ccache
  - mold
  - patchelf>=0.18
  - pkg-config
  # libcntkeval
  - onednn ==3.13.4 threadpool*
  - libprotobuf=7.35
  - libhwy=1.4
  - fmt=12
  # Programs and tests
  - cli11=2
  - fast_float=8
  - libzip=1
  - libjpeg-turbo=3
  - libpng=1.6
  - nlohmann_json=3
  - flatbuffers=25
  - gtest=1
  # Parallel training
  - openmpi=4.1
