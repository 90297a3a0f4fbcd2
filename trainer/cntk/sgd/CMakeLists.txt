find_package(nlohmann_json CONFIG REQUIRED)

cntk_layer(sgd . USES modules distributed brainscript learners data_loader converter
           LIBRARIES cntk_training_schema absl::crc32c nlohmann_json::nlohmann_json)
