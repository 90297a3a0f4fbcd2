cntk_layer(builder . USES config formats)
