add_library(cntk_fuzz_targets OBJECT dictionaries.cpp languages.cpp models.cpp mutation.cpp readers.cpp targets.cpp)
target_include_directories(cntk_fuzz_targets PUBLIC .. PRIVATE ../../trainer/c/library ../../trainer/include)
# libcntktrain's objects, because the library would hide its parser and have a budget of its own.
target_link_libraries(cntk_fuzz_targets PUBLIC cntk_boundary cntk_operations cntk_plugins cntk_sgd cntk_training
                                        INTERFACE $<TARGET_OBJECTS:cntktrain>)
add_dependencies(cntk_fuzz_targets cntktrain)

add_executable(cntk-fuzz-seeded seeded_main.cpp)
target_link_libraries(cntk-fuzz-seeded PRIVATE cntk_fuzz_targets)
cntk_ship(cntk-fuzz-seeded)

# For `make fuzz`, which builds with Clang.
add_executable(cntk-fuzz EXCLUDE_FROM_ALL guided_main.cpp)
target_link_libraries(cntk-fuzz PRIVATE cntk_fuzz_targets)
target_link_options(cntk-fuzz PRIVATE -fsanitize=fuzzer)
cntk_ship(cntk-fuzz)
