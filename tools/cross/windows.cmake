set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(platform windows)
set(triple x86_64-w64-mingw32)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)
set(CMAKE_RC_COMPILER ${tools}/bin/${triple}-windres)
set(CMAKE_ASM_NASM_COMPILER ${tools}/bin/nasm)

# GCC can't align Windows' stack to more than 16 bytes, and would still spill AVX registers as if it had (its bug 54412).
set(CMAKE_C_FLAGS_INIT -Wa,-muse-unaligned-vector-move)
set(CMAKE_CXX_FLAGS_INIT -Wa,-muse-unaligned-vector-move,-mbig-obj)
# Each file needs only Windows' own DLLs.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -static)
endforeach()
