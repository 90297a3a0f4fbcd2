add_library(cntk_fuzz_targets OBJECT languages.cpp models.cpp mutation.cpp readers.cpp targets.cpp)
target_include_directories(cntk_fuzz_targets PUBLIC ..)
target_link_libraries(cntk_fuzz_targets PUBLIC cntk_sgd)

add_executable(cntk-fuzz-seeded seeded_main.cpp)
target_link_libraries(cntk-fuzz-seeded PRIVATE cntk_fuzz_targets)
cntk_ship(cntk-fuzz-seeded)

# For `make fuzz`, which builds with Clang.
add_executable(cntk-fuzz EXCLUDE_FROM_ALL guided_main.cpp)
target_link_libraries(cntk-fuzz PRIVATE cntk_fuzz_targets)
target_link_options(cntk-fuzz PRIVATE -fsanitize=fuzzer)
cntk_ship(cntk-fuzz)
