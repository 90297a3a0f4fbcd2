# Release 21 may come without a CMake package. Later ones serve too, but bring Abseil into libcntkeval.
find_package(Protobuf CONFIG QUIET GLOBAL)
if(NOT Protobuf_FOUND)
  find_package(Protobuf 3.21 MODULE REQUIRED GLOBAL)
  if(Protobuf_LITE_LIBRARY MATCHES "\\.so$")
    target_compile_definitions(protobuf::libprotobuf-lite INTERFACE PROTOBUF_USE_DLLS)
  endif()
endif()
# A library for another platform comes without a compiler that runs here.
if(NOT TARGET protobuf::protoc)
  find_program(PROTOC protoc REQUIRED)
  add_executable(protobuf::protoc IMPORTED)
  set_target_properties(protobuf::protoc PROPERTIES IMPORTED_LOCATION ${PROTOC})
endif()

add_library(cntk_schema STATIC cntk_v2.proto onnx.proto)
protobuf_generate(TARGET cntk_schema)
target_include_directories(cntk_schema SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cntk_schema PUBLIC protobuf::libprotobuf-lite)
target_compile_options(cntk_schema PRIVATE -w -Os)

find_package(flatbuffers CONFIG REQUIRED GLOBAL)
add_custom_command(OUTPUT plan_generated.h plan_compiled_generated.h DEPENDS plan.fbs plan_compiled.fbs
  COMMAND flatbuffers::flatc --cpp --cpp-std c++17 ${CMAKE_CURRENT_SOURCE_DIR}/plan.fbs ${CMAKE_CURRENT_SOURCE_DIR}/plan_compiled.fbs)
target_sources(cntk_schema PRIVATE plan_generated.h plan_compiled_generated.h)
# The headers are all that we use of the library.
target_include_directories(cntk_schema SYSTEM PUBLIC $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)

add_library(cntk_training_schema STATIC checkpoint.proto tensorboard.proto)
protobuf_generate(TARGET cntk_training_schema)
target_link_libraries(cntk_training_schema PUBLIC cntk_schema)
target_compile_options(cntk_training_schema PRIVATE -w -Os)
