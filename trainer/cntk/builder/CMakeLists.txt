cntk_layer(builder . USES config formats)
target_link_libraries(cntk_builder PRIVATE cntk_plugins)
