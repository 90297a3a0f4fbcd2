cntk_layer(learners . USES step)
