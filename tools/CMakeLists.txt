find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cntk-eval/*.cpp)
add_executable(cntk-eval ${sources})
target_link_libraries(cntk-eval PRIVATE cntk::eval cntk_feeding cntk_plugins CLI11::CLI11 nlohmann_json::nlohmann_json)
cntk_ship(cntk-eval)
install(TARGETS cntk-eval)

file(GLOB sources CONFIGURE_DEPENDS cntk-convert/*.cpp)
add_executable(cntk-convert ${sources})
target_link_libraries(cntk-convert PRIVATE cntk_converter CLI11::CLI11)
cntk_ship(cntk-convert)
install(TARGETS cntk-convert)

add_executable(cntk-list-operations docs/list_operations.cpp)
target_link_libraries(cntk-list-operations PRIVATE cntk_formats)
cntk_ship(cntk-list-operations)

add_subdirectory(cntk-train)
if(Python_EXECUTABLE)
  add_subdirectory(python)
endif()
