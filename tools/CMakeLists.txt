find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# CLI11 is slow to compile, so its functions are compiled once for all the programs.
set(includes App Argv Config Encoding ExtraValidators Formatter Option Split StringTools TypeTools Validators)
list(TRANSFORM includes REPLACE ".+" "#include <CLI/impl/\\0_inl.hpp>\n")
string(JOIN "" includes ${includes})
file(CONFIGURE OUTPUT cli11.cpp CONTENT "${includes}")
add_library(cntk_cli11 STATIC ${CMAKE_CURRENT_BINARY_DIR}/cli11.cpp)
target_link_libraries(cntk_cli11 PUBLIC CLI11::CLI11)
target_compile_definitions(cntk_cli11 PRIVATE CLI11_COMPILE)

add_library(cntk_command_line STATIC command_line/command_line.cpp)
target_include_directories(cntk_command_line INTERFACE command_line)
target_link_libraries(cntk_command_line PUBLIC cntk_cli11 cntk_base)
cntk_layer(input input USES data_loader plugins command_line)
set_source_files_properties(command_line/command_line.cpp input/input_options.cpp cntk-eval/options.cpp
                            cntk-convert/options.cpp PROPERTIES COMPILE_DEFINITIONS CLI11_COMPILE)

file(GLOB sources CONFIGURE_DEPENDS cntk-eval/*.cpp)
add_executable(cntk-eval ${sources})
target_link_libraries(cntk-eval PRIVATE cntk_input nlohmann_json::nlohmann_json)
if(WIN32)
  # A program whose DLL is missing ends without a word.
  target_link_libraries(cntk-eval PRIVATE $<TARGET_OBJECTS:cntkeval> cntk_boundary)
  add_dependencies(cntk-eval cntkeval)
else()
  target_link_libraries(cntk-eval PRIVATE cntk::eval)
endif()
cntk_ship(cntk-eval)
install(TARGETS cntk-eval)

file(GLOB sources CONFIGURE_DEPENDS cntk-convert/*.cpp)
add_executable(cntk-convert ${sources})
target_link_libraries(cntk-convert PRIVATE cntk_converter cntk_input)
cntk_ship(cntk-convert)
install(TARGETS cntk-convert)

add_executable(cntk-list-operations docs/list_operations.cpp)
target_link_libraries(cntk-list-operations PRIVATE cntk_formats)
cntk_ship(cntk-list-operations)

add_subdirectory(cntk-train)
if(Python_EXECUTABLE)
  add_subdirectory(python)
endif()
