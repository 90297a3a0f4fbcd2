# What `make` installs into .deps/. Minor versions are fixed, so that every checkout gets the same warnings.
name: cntk
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx=14.4
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  - patchelf=0.19
  - pkg-config=0.29
  # libcntkeval
  - onednn ==3.13.4 threadpool*
  - libprotobuf=3.21  # the last release that needs no Abseil, which is some fifty libraries
  - libhwy=1.4
  - fmt=12.2
  # Programs and tests
  - cli11=2.7
  - fast_float=8.1
  - libabseil=20260526
  - libzip=1.12
  - libjpeg-turbo=3.2
  - libpng=1.6
  - libtiff=4.7
  - libwebp-base=1.6
  - nlohmann_json=3.12
  - flatbuffers=25.12
  - gtest=1.18
  # Parallel training
  - openmpi=4.1
