set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(platform arm64)
set(triple aarch64-conda-linux-gnu)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)
file(REAL_PATH ${tools}-python python)
list(APPEND CMAKE_FIND_ROOT_PATH ${python})

# Each file needs only glibc.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
endforeach()
