file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cntktrain SHARED ${sources})
add_library(cntk::train ALIAS cntktrain)
target_link_libraries(cntktrain PRIVATE $<BUILD_LOCAL_INTERFACE:cntk_boundary> $<BUILD_LOCAL_INTERFACE:cntk_plugins>
                                        $<BUILD_LOCAL_INTERFACE:cntk_training>
                                INTERFACE cntkeval)
target_include_directories(cntktrain PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/trainer/include>)
cntk_seal(cntktrain)
set_target_properties(cntktrain PROPERTIES SOVERSION 1 EXPORT_NAME train)
cntk_ship(cntktrain)
add_custom_target(cntk_train_with_modules DEPENDS cntktrain cntk_eval_with_modules)

install(TARGETS cntktrain EXPORT cntk)
install(DIRECTORY ../include/ TYPE INCLUDE)
