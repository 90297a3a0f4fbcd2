cntk_layer(config . USES data_formats)
