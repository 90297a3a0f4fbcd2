# The standard library is part of the program.
file(GLOB library CONFIGURE_DEPENDS library/*.bs)
set(embedded "")
foreach(path IN LISTS library)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND embedded "  if (name == \"${name}\") return R\"script(${text})script\";\n")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library})
file(CONFIGURE OUTPUT library.cpp @ONLY CONTENT
  "#include \"brainscript/library.h\"\nstd::string_view cntk::bs::library_text(std::string_view name) {\n@embedded@  return {};\n}\n")

cntk_layer(brainscript . USES ndl)
target_sources(cntk_brainscript PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/library.cpp)
