find_library(ZLIB_LIBRARY z REQUIRED)

cntk_layer(data/loader . USES config LIBRARIES absl::strings ${ZLIB_LIBRARY})
target_link_libraries(cntk_data_loader PRIVATE cntk_plugins)
