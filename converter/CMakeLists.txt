find_package(nlohmann_json CONFIG REQUIRED)

cntk_layer(converter . USES api LIBRARIES nlohmann_json::nlohmann_json)
