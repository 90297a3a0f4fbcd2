# The settings with which pip builds: the toolchain and libraries of `make`, installed into .deps if they are missing.
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../..)
string(REGEX REPLACE "/$" "" root ${root})
set(env ${root}/.deps/env)
if(NOT EXISTS ${env}/.installed)
  execute_process(COMMAND ${Python_EXECUTABLE} ${root}/tools/environments/install.py ${root}/environment.yml ${env}
                  COMMAND_ERROR_IS_FATAL ANY)
endif()

set(cache ${root}/.deps/ccache)
if(DEFINED ENV{CCACHE_DIR})
  set(cache $ENV{CCACHE_DIR})
endif()
set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DIR=${cache} CCACHE_BASEDIR=${root} ${env}/bin/ccache CACHE STRING "")
set(CMAKE_C_COMPILER ${env}/bin/gcc CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER ${env}/bin/g++ CACHE FILEPATH "")
set(CMAKE_PREFIX_PATH ${env} CACHE PATH "" FORCE)
set(CNTK_BUNDLE_FROM ${env} CACHE PATH "")
set(CNTK_TESTS OFF CACHE BOOL "")
