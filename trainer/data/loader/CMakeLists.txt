cntk_layer(data/loader . USES config LIBRARIES absl::strings)
target_link_libraries(cntk_data_loader PRIVATE cntk_plugins)
