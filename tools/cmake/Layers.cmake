# cntk_layer(<name> <folder> [USES <layer>...] [LIBRARIES <target>...])
#
# Makes the static library cntk_<name> from the sources in <folder>. Its headers are included as "<name>/...", through
# a link that only the layers above it see. So including a header from a higher layer fails to compile.
function(cntk_layer name folder)
  cmake_parse_arguments(PARSE_ARGV 2 layer "" "" "USES;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(cntk_${name} STATIC ${sources})

  set(headers ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${headers}/${name} SYMBOLIC)
  target_include_directories(cntk_${name} PUBLIC ${headers})

  list(TRANSFORM layer_USES PREPEND cntk_)
  target_link_libraries(cntk_${name} PUBLIC ${layer_USES} ${layer_LIBRARIES})
  set_property(GLOBAL APPEND PROPERTY CNTK_LAYERS cntk_${name})
endfunction()
