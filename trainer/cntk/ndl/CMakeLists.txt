cntk_layer(ndl . USES builder)
