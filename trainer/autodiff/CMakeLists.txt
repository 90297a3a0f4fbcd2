cntk_layer(autodiff . USES passes)
