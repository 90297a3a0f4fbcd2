cntk_layer(operations . USES functions)
