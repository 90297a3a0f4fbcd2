cntk_layer(builder . USES config converter)
target_link_libraries(cntk_builder PRIVATE cntk_data_formats cntk_plugins)
