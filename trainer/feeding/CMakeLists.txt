find_library(ZLIB_LIBRARY z REQUIRED)

cntk_layer(feeding . USES config data LIBRARIES absl::strings ${ZLIB_LIBRARY})
target_link_libraries(cntk_feeding PRIVATE cntk_plugins)
set_source_files_properties(augmentation.cpp PROPERTIES COMPILE_OPTIONS -O3)
