find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy 1.3 REQUIRED)

cntk_layer(base base LIBRARIES fmt::fmt hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})
# For the release of Debian 13, which cross builds use.
if(fmt_VERSION VERSION_LESS 11)
  file(CONFIGURE OUTPUT old_fmt/fmt/base.h CONTENT "#include <fmt/core.h>\n")
  target_include_directories(cntk_base SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/old_fmt)
endif()
if(WIN32)
  target_link_libraries(cntk_base PRIVATE bcrypt)
endif()
cntk_layer(graph graph USES base)
cntk_layer(ops ops USES graph)
# A model's own integers wrap round, as they do on a GPU.
set_source_files_properties(ops/matmul.cpp ops/reductions.cpp ops/strided_map.cpp PROPERTIES COMPILE_OPTIONS -fwrapv)
cntk_layer(formats formats USES ops schema)
# These files only build graphs, once for each model, and are a third of the size without inlining.
file(GLOB builders CONFIGURE_DEPENDS formats/onnx/*.cpp formats/cntk/*.cpp)
list(FILTER builders EXCLUDE REGEX "/onnx/(parse|reader|tensors)\\.cpp$")  # These go through the weights.
set_source_files_properties(${builders} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
cntk_layer(passes passes USES ops)
cntk_layer(exec exec USES ops)
cntk_layer(cpu cpu USES exec)
# AVX2 and AVX-512 cover what their later variants would add to float32 kernels.
target_compile_definitions(cntk_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Plain NEON has all that they use, but for the dot product of bytes, which gemm_int8.cpp chooses for itself.
  target_compile_definitions(cntk_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()
# These leave their vectors to the compiler.
set_source_files_properties(cpu/typed_loops.cpp cpu/map_kernel.cpp cpu/gather_kernels.cpp PROPERTIES
                            COMPILE_OPTIONS "-fwrapv;-fno-math-errno;-fno-trapping-math;-ffp-contract=off;$<$<CONFIG:Release>:-O3>")
cntk_layer(plugins plugins USES formats LIBRARIES cntk_headers)
cntk_layer(api api USES formats passes cpu)
target_link_libraries(cntk_api PRIVATE cntk_plugins)
cntk_stamp_version(cntk_base)

# All that a plug-in needs.
add_library(cntk_headers INTERFACE)
add_library(cntk::plugin ALIAS cntk_headers)
set_target_properties(cntk_headers PROPERTIES EXPORT_NAME plugin)
target_include_directories(cntk_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# For the sources of C functions: "c/boundary.h".
add_library(cntk_boundary INTERFACE)
target_include_directories(cntk_boundary INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cntk_boundary INTERFACE cntk_api cntk_headers)

file(GLOB sources CONFIGURE_DEPENDS c/*.cpp)
add_library(cntkeval SHARED ${sources})
add_library(cntk::eval ALIAS cntkeval)
target_link_libraries(cntkeval PRIVATE $<BUILD_LOCAL_INTERFACE:cntk_boundary>)
target_include_directories(cntkeval INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
cntk_seal(cntkeval)
if(CMAKE_LINKER_TYPE STREQUAL MOLD)
  target_link_options(cntkeval PRIVATE LINKER:--icf=safe)
endif()
set_target_properties(cntkeval PROPERTIES SOVERSION 1 EXPORT_NAME eval)
cntk_ship(cntkeval)

install(TARGETS cntkeval cntk_headers EXPORT cntk)
install(DIRECTORY include/ TYPE INCLUDE)

if(CNTK_ONEDNN)
  add_subdirectory(onednn)
endif()

include(FindCudaStack)
target_compile_definitions(cntk_api PRIVATE CNTK_WITH_CUDA=$<BOOL:${CNTK_WITH_CUDA}>)
if(CNTK_WITH_CUDA)
  add_subdirectory(cuda)
endif()
add_custom_target(cntk_eval_with_modules DEPENDS cntkeval $<TARGET_NAME_IF_EXISTS:cntkeval_cuda>)
