# rattler-build build --recipe tools/packaging/conda --channel conda-forge
# The package is for the CPU, and uses conda-forge's libraries in place of private copies.
package:
  name: cntk-continued
  version: 0.1.0

source:
  path: ../../..

build:
  script:
    - cmake -B build-conda -G Ninja $CMAKE_ARGS -DCNTK_TESTS=OFF -DCNTK_CUDA=OFF
    - cmake --build build-conda --target install

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - cmake >=3.28
    - ninja
  host:
    - onednn ==3.13.4 threadpool*
    - libprotobuf 3.21.*
    - libhwy 1.4.*
    - fmt 12.*
    - cli11 2.*
    - fast_float 8.*
    - libzip 1.*
    - libjpeg-turbo 3.*
    - libpng 1.6.*
    - libtiff 4.*
    - libwebp-base 1.*
    - zlib
    - libabseil
    - nlohmann_json 3.*
    - flatbuffers 25.*
    - openmpi 4.1.*
  run:
    - onednn ==3.13.4 threadpool*
  ignore_run_exports:
    by_name: [flatbuffers]

tests:
  - files:
      source: [samples/configs/]
    script:
      - cntk-train configFile=samples/configs/classifier.cntk outputDir=out
      - cntk-convert out/classifier.model -o classifier.onnx --to onnx --verify
      - cntk-eval classifier.onnx --input samples/configs/data/spirals.test.ctf --output scores.jsonl
      - test -f $PREFIX/lib/cmake/cntk/cntk-config.cmake

about:
  summary: Runs, converts and trains the models of Microsoft's archived Cognitive Toolkit
  license: MIT
  license_file: LICENSE
