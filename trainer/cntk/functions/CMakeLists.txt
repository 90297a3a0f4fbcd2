find_package(nlohmann_json CONFIG REQUIRED)

cntk_layer(functions core USES builder converter modules)
cntk_layer(training training USES functions learners distributed checkpoint LIBRARIES nlohmann_json::nlohmann_json)
