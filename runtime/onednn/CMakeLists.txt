find_package(dnnl CONFIG REQUIRED)

add_library(cntkeval_onednn MODULE chain.cpp primitives.cpp)
target_include_directories(cntkeval_onednn PRIVATE ${PROJECT_BINARY_DIR}/layers/cpu)
target_link_libraries(cntkeval_onednn PRIVATE cntk_exec cntk_headers DNNL::dnnl)
cntk_seal(cntkeval_onednn)
cntk_ship(cntkeval_onednn)
install(TARGETS cntkeval_onednn LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
add_dependencies(cntk_cpu cntkeval_onednn)
