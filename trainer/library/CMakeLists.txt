cntk_layer(library core USES builder converter step)
