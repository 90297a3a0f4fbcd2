# NVRTC compiles these files' text at run time.
set(device_sources device/prelude.cuh device/rows.cuh device/cell.cuh ../ops/portable_kernels.h)
set(embedded "")
foreach(path IN LISTS device_sources)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND embedded "const std::string_view ${name}_text = R\"cuda(${text})cuda\";\n")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_sources})
file(CONFIGURE OUTPUT embedded.cpp CONTENT "#include \"cuda/embedded.h\"\nnamespace cntk::cuda {\n@embedded@}\n" @ONLY)

cntk_layer(cuda . USES exec LIBRARIES CUDA::cudart_static CUDA::nvrtc CUDA::cublasLt cntk_cudnn)
target_sources(cntk_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)

add_library(cntkeval_cuda MODULE ../cuda_module.cpp)
target_link_libraries(cntkeval_cuda PRIVATE cntk_cuda)
target_link_options(cntkeval_cuda PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/../exports.map LINKER:--no-undefined)
cntk_ship(cntkeval_cuda)
install(TARGETS cntkeval_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
