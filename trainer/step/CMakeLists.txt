find_package(nlohmann_json CONFIG REQUIRED)

cntk_layer(step . USES api autodiff LIBRARIES nlohmann_json::nlohmann_json)
