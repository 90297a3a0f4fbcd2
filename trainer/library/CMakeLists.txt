cntk_layer(library core USES builder converter step)
cntk_layer(training training USES library loop)
