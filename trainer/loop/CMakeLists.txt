find_package(nlohmann_json CONFIG REQUIRED)

cntk_layer(loop . USES distributed brainscript learners feeding converter
           LIBRARIES cntk_training_schema absl::crc32c nlohmann_json::nlohmann_json)
