find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The module lies beside the libraries, and the package looks for it in its own folder "lib".
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# From Python 3.12 on, one module serves every later version.
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
foreach(core nanobind-static nanobind-static-abi3)
  if(TARGET ${core})
    target_compile_options(${core} PRIVATE -w)
  endif()
endforeach()
target_link_libraries(_native PRIVATE cntk_training cntk_operations cntk_sgd)
target_link_options(_native PRIVATE LINKER:--exclude-libs=ALL)
cntk_ship(_native)
install(TARGETS _native LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT python EXCLUDE_FROM_ALL)
file(GLOB licence ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/*)
install(FILES ${licence} DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party/nanobind COMPONENT python EXCLUDE_FROM_ALL)

# With build/python on its path, Python imports the package from the sources.
set(package ${PROJECT_BINARY_DIR}/python/cntk)
file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cntk cntk/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/cntk/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${package}/lib SYMBOLIC)
