cntk_layer(feeding . USES config data)
