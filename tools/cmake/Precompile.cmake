# Reading the standard library's headers is a third of the time of a typical file, so they are compiled once.
set(standard algorithm array charconv cmath cstring functional map memory mutex numeric optional ranges set span string
             unordered_map unordered_set variant vector)
list(TRANSFORM standard REPLACE ".+" "<\\0>")

# Compiles the headers for the first target, and uses them for all.
function(cntk_precompile headers first)
  target_precompile_headers(${first} PRIVATE ${headers})
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM ${first})
  endforeach()

  foreach(target IN LISTS first ARGN)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      get_source_file_property(own ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
      if(own)
        set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
    if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES "(^|/)ccache$")
      set_property(TARGET ${target} APPEND PROPERTY CXX_COMPILER_LAUNCHER sloppiness=pch_defines,time_macros
                                                                          pch_external_checksum=true)
      target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
                                               "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
    endif()
  endforeach()
  # GCC's file differs each time, so ccache is given this to hash in its place.
  get_target_property(folder ${first} BINARY_DIR)
  file(CONFIGURE OUTPUT ${folder}/CMakeFiles/${first}.dir/cmake_pch.hxx.gch.sum CONTENT "${headers}")
endfunction()

get_property(layers GLOBAL PROPERTY CNTK_LAYERS)
cntk_precompile("${standard}" ${layers} cntkeval cntktrain)
if(CNTK_TESTS)
  cntk_precompile("${standard};<gtest/gtest.h>" cntk-tests)
  cntk_precompile("${standard};<gtest/gtest.h>" cntk-runtime-tests)
endif()
