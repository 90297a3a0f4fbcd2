# MPI and NCCL are reached through small C modules that are opened on request, so that one process needs neither.
# They use those libraries where they lie: MPI's own plug-ins would not find a private copy.
function(cntk_module name)
  add_library(cntktrain_${name} MODULE modules/${name}_calls.c)
  target_link_libraries(cntktrain_${name} PRIVATE ${ARGN})
  set_target_properties(cntktrain_${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS cntktrain_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  add_dependencies(cntk_distributed cntktrain_${name})
endfunction()

cntk_layer(distributed . USES step)

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  cntk_module(mpi MPI::MPI_C)
  # Open MPI's mpirun looks for orted beside itself.
  cmake_path(GET MPIEXEC_EXECUTABLE PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  foreach(program mpirun orted)
    if(EXISTS ${folder}/${program})
      file(CREATE_LINK ${folder}/${program} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${program} SYMBOLIC)
    endif()
  endforeach()
else()
  message(NOTICE "No MPI was found: this build trains in one process")
endif()

target_compile_definitions(cntk_distributed PRIVATE CNTK_WITH_CUDA=$<TARGET_EXISTS:cntk_cuda>)
if(TARGET cntk_cuda)
  # Only for a stream's handle: nothing of CUDA's is linked.
  target_include_directories(cntk_distributed SYSTEM PRIVATE $<TARGET_PROPERTY:cntk_cuda,INTERFACE_INCLUDE_DIRECTORIES>)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_ROOT} /usr/local/cuda ENV NCCL_ROOT PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_ROOT} /usr/local/cuda ENV NCCL_ROOT PATH_SUFFIXES lib lib64)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    cntk_module(nccl CUDA::cudart_static ${NCCL_LIBRARY})
    target_include_directories(cntktrain_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  endif()
endif()
