cntk_layer(functions core USES builder converter modules)
cntk_layer(training training USES functions learners distributed checkpoint)
