# Stands in for zlib's own CMakeLists.txt; see build_libraries.py.
cmake_minimum_required(VERSION 3.26)
project(zlib C)
file(GLOB sources *.c)
add_library(z STATIC ${sources})
target_compile_definitions(z PRIVATE HAVE_UNISTD_H)
install(TARGETS z)
install(FILES zconf.h zlib.h TYPE INCLUDE)
