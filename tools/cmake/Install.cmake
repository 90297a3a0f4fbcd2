# What finds the installed libraries: find_package(cntk) and pkg-config.
include(CMakePackageConfigHelpers)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/cntk)
install(EXPORT cntk FILE cntk-config.cmake NAMESPACE cntk:: DESTINATION ${folder})
write_basic_package_version_file(cntk-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/cntk-config-version.cmake DESTINATION ${folder})
install(FILES LICENSE TYPE DOC)

function(cntk_pkg_config name library flags description)
  file(RELATIVE_PATH includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
cntk_pkg_config(cntkeval cntkeval "" "Runs CNTK and ONNX models")
cntk_pkg_config(cntktrain "cntktrain -lcntkeval" "" "Builds and trains networks")
cntk_pkg_config(cntk-compat "cntktrain -lcntkeval" " -I\${includedir}/cntk/compat" "CNTK's own interfaces")

# For what leaves this machine. It is installed last, and only on request.
if(CNTK_LICENCES_FROM)
  install(CODE "execute_process(COMMAND python3 \"${PROJECT_SOURCE_DIR}/tools/packaging/relocate.py\"
                \"\${CMAKE_INSTALL_PREFIX}\" \"${CNTK_LICENCES_FROM}\" COMMAND_ERROR_IS_FATAL ANY)"
          COMPONENT relocate EXCLUDE_FROM_ALL)
endif()
