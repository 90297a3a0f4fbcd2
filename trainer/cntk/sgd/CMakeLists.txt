cntk_layer(sgd . USES modules distributed checkpoint brainscript learners converter)
