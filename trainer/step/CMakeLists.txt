cntk_layer(step . USES api autodiff)
