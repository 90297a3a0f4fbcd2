# For FetchContent and add_subdirectory. The outer project's compiler may be too old for our libraries, and need not
# match: only C crosses the boundary. So `make` builds them with its own toolchain, and they are imported.
find_program(CNTK_MAKE NAMES gmake make REQUIRED)
set(built ${CMAKE_CURRENT_SOURCE_DIR}/build/lib)

function(cntk_import name headers)
  set(library ${built}/libcntk${name}.so.1)
  add_custom_target(cntk_build_${name} BYPRODUCTS ${library} USES_TERMINAL VERBATIM
    COMMAND ${CMAKE_COMMAND} -E env --unset=MAKEFLAGS --unset=CFLAGS --unset=CXXFLAGS --unset=LDFLAGS
            ${CNTK_MAKE} -C ${CMAKE_CURRENT_SOURCE_DIR} BUILD=build TARGETS=cntk_${name}_with_modules)
  add_library(cntk::${name} SHARED IMPORTED GLOBAL)
  set_target_properties(cntk::${name} PROPERTIES IMPORTED_LOCATION ${library} IMPORTED_SONAME libcntk${name}.so.1)
  target_include_directories(cntk::${name} INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/${headers})
  add_dependencies(cntk::${name} cntk_build_${name})
endfunction()

cntk_import(eval runtime/include)
cntk_import(train trainer/include)
target_link_libraries(cntk::train INTERFACE cntk::eval)
# They are built in one folder, and so not at once.
add_dependencies(cntk_build_train cntk_build_eval)

add_library(cntk::compat INTERFACE IMPORTED GLOBAL)
target_include_directories(cntk::compat INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/runtime/include/cntk/compat
                                                  ${CMAKE_CURRENT_SOURCE_DIR}/trainer/include/cntk/compat)
target_link_libraries(cntk::compat INTERFACE cntk::train)

add_library(cntk::plugin INTERFACE IMPORTED GLOBAL)
target_include_directories(cntk::plugin INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/runtime/include)
