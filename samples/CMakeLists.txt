# Builds on its own too, against an installed library.
cmake_minimum_required(VERSION 3.25)
project(cntk_samples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(cntk REQUIRED)
endif()

add_executable(sample-score score.c)
target_link_libraries(sample-score PRIVATE cntk::eval)

add_executable(sample-stream stream.cpp)
target_compile_features(sample-stream PRIVATE cxx_std_20)
target_link_libraries(sample-stream PRIVATE cntk::eval)

add_executable(sample-train train.cpp)
target_compile_features(sample-train PRIVATE cxx_std_20)
target_link_libraries(sample-train PRIVATE cntk::train)

add_executable(sample-cntk-library cntk_library.cpp)
target_link_libraries(sample-cntk-library PRIVATE cntk::compat)

foreach(plugin snake fasta)
  add_library(sample-${plugin} MODULE plugins/${plugin}.c)
  target_link_libraries(sample-${plugin} PRIVATE cntk::plugin m)
endforeach()
