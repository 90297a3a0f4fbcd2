find_package(Protobuf CONFIG REQUIRED GLOBAL)

add_library(cntk_schema STATIC cntk_v2.proto onnx.proto)
protobuf_generate(TARGET cntk_schema)
target_include_directories(cntk_schema SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cntk_schema PUBLIC protobuf::libprotobuf-lite)
target_compile_options(cntk_schema PRIVATE -w -Os)
