cntk_layer(modules . USES step)
