cntk_layer(config . USES data)
