# cntk_stamp_version(<target>) adds the definition of cntk::version(). Each build refreshes it, if the commit has changed.
if(CMAKE_SCRIPT_MODE_FILE)
  execute_process(COMMAND git -C ${SOURCE} describe --always --dirty --exclude=* OUTPUT_VARIABLE commit
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT commit)
    set(commit "no commit")
  endif()
  file(CONFIGURE OUTPUT ${OUTPUT} CONTENT
       "#include \"base/version.h\"\nconst char* cntk::version() { return \"${VERSION} (${commit})\"; }\n")
  return()
endif()

function(cntk_stamp_version target)
  set(output ${PROJECT_BINARY_DIR}/version.cpp)
  add_custom_target(cntk_version BYPRODUCTS ${output}
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${output}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${output})
endfunction()
