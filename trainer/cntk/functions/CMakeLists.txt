cntk_layer(functions core USES builder converter step)
cntk_layer(training training USES functions sgd)
