file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(cntktrain SHARED ${sources})
add_library(cntk::train ALIAS cntktrain)
target_link_libraries(cntktrain PRIVATE $<BUILD_LOCAL_INTERFACE:cntk_boundary> $<BUILD_LOCAL_INTERFACE:cntk_plugins>
                                        $<BUILD_LOCAL_INTERFACE:cntk_training> $<BUILD_LOCAL_INTERFACE:cntk_operations>
                                        $<BUILD_LOCAL_INTERFACE:cntk_sgd>
                                INTERFACE cntkeval)
target_include_directories(cntktrain PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/trainer/include>)
cntk_seal(cntktrain)
set_target_properties(cntktrain PROPERTIES SOVERSION 1 EXPORT_NAME train)
cntk_ship(cntktrain)
add_custom_target(cntk_train_with_modules DEPENDS cntktrain cntk_eval_with_modules)

# CNTK's own headers, which its users include without a folder.
add_library(cntk_compat INTERFACE)
add_library(cntk::compat ALIAS cntk_compat)
set_target_properties(cntk_compat PROPERTIES EXPORT_NAME compat)
target_include_directories(cntk_compat INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/cntk/compat>
                                                 $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/trainer/include/cntk/compat>)
target_link_libraries(cntk_compat INTERFACE cntktrain)

install(TARGETS cntktrain cntk_compat EXPORT cntk)
install(DIRECTORY ../include/ TYPE INCLUDE)
