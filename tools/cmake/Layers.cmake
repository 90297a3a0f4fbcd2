# A folder named for a system or a processor holds what only that one compiles.
function(cntk_keep_own_platform list)
  set(other_system windows)
  if(WIN32)
    set(other_system posix)
  endif()
  set(other_processor arm64)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(other_processor x86_64)
  endif()
  list(FILTER ${list} EXCLUDE REGEX "/(${other_system}|${other_processor})/[^/]+$")
  return(PROPAGATE ${list})
endfunction()

# cntk_layer(<prefix> <folder> [USES <layer>...] [LIBRARIES <target>...])
#
# Makes the static library cntk_<prefix>, with _ for /, from the sources in <folder>. Its headers are included as
# "<prefix>/...", through a link that only the layers above it see. So a header of a higher layer fails to compile.
function(cntk_layer prefix folder)
  cmake_parse_arguments(PARSE_ARGV 2 layer "" "" "USES;LIBRARIES")
  string(REPLACE / _ name ${prefix})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  cntk_keep_own_platform(sources)
  add_library(cntk_${name} STATIC ${sources})

  set(headers ${PROJECT_BINARY_DIR}/layers/${name})
  cmake_path(GET prefix PARENT_PATH parent)
  file(MAKE_DIRECTORY ${headers}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${headers}/${prefix} SYMBOLIC)
  target_include_directories(cntk_${name} PUBLIC ${headers})

  list(TRANSFORM layer_USES PREPEND cntk_)
  target_link_libraries(cntk_${name} PUBLIC ${layer_USES} ${layer_LIBRARIES})
  set_property(GLOBAL APPEND PROPERTY CNTK_LAYERS cntk_${name})
endfunction()
