# cntk_ship(<target>) prepares a program or shared library to run on its own.
#
# With CNTK_BUNDLE_FROM, each library that the target needs from that prefix is copied to lib/cntk under a name of our
# own, and so is each of its symbols. A host program, such as Python, may already have loaded an older libstdc++ or
# another build of oneDNN. The loader would hand us that one, or worse, some symbols from each.

# Adds a line "old new" to ${RENAMES} for each symbol that the library defines.
function(cntk_rename_symbols_of library)
  execute_process(COMMAND ${NM} --dynamic --defined-only ${library} OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [^A] [^@\n]+" lines "${table}")  # Those of type A are versions.
  list(TRANSFORM lines REPLACE "^ . (.+)$" "\\1 \\1.cntk")
  file(STRINGS ${RENAMES} known)
  list(APPEND lines ${known})
  list(REMOVE_DUPLICATES lines)
  list(JOIN lines "\n" text)
  file(WRITE ${RENAMES} "${text}\n")
endfunction()

function(cntk_use_private_copies binary)
  execute_process(COMMAND ${PATCHELF} --print-needed ${binary} OUTPUT_VARIABLE needed COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]+" needed "${needed}")
  set(edits "")
  foreach(name IN LISTS needed)
    if(NOT EXISTS ${PREFIX}/lib/${name})
      continue()
    endif()
    string(REPLACE ".so" "-cntk.so" private ${name})
    list(APPEND edits --replace-needed ${name} ${private})
    if(NOT EXISTS ${BUNDLE}/${private})
      set(copy ${BUNDLE}/${private}.partial)
      file(COPY_FILE ${PREFIX}/lib/${name} ${copy})
      execute_process(COMMAND ${STRIP} --strip-unneeded ${copy} COMMAND_ERROR_IS_FATAL ANY)
      execute_process(COMMAND ${PATCHELF} --set-soname ${private} ${copy} COMMAND_ERROR_IS_FATAL ANY)
      execute_process(COMMAND ${PATCHELF} --set-rpath $ORIGIN ${copy} COMMAND_ERROR_IS_FATAL ANY)
      cntk_rename_symbols_of(${copy})
      cntk_use_private_copies(${copy})
      file(RENAME ${copy} ${BUNDLE}/${private})
    endif()
  endforeach()
  if(edits)
    execute_process(COMMAND ${PATCHELF} ${edits} ${binary} COMMAND_ERROR_IS_FATAL ANY)
  endif()
  execute_process(COMMAND ${PATCHELF} --rename-dynamic-symbols ${RENAMES} ${binary} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  cmake_policy(VERSION 3.25)
  set(RENAMES ${BUNDLE}/../bundle.symbols)
  file(MAKE_DIRECTORY ${BUNDLE})
  file(LOCK ${BUNDLE}/../bundle.lock)
  file(TOUCH ${RENAMES})
  # The file keeps the time of its link. Ninja would take a later one for someone else's edit, and link it again.
  file(TIMESTAMP ${BINARY} linked "%s.%f" UTC)
  cntk_use_private_copies(${BINARY})
  execute_process(COMMAND touch -d @${linked} ${BINARY} COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()

if(CNTK_BUNDLE_FROM)
  find_program(PATCHELF patchelf REQUIRED)
  install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cntk TYPE LIB PATTERN "libgtest*" EXCLUDE)
endif()

function(cntk_ship target)
  if(WIN32)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL EXECUTABLE)
      target_sources(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/program.rc)
      target_include_directories(${target} PRIVATE $<$<COMPILE_LANGUAGE:RC>:${CMAKE_CURRENT_FUNCTION_LIST_DIR}>)
      target_link_options(${target} PRIVATE LINKER:--stack=8388608)  # as on Linux
    endif()
    return()
  endif()
  set(libraries "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  set_target_properties(${target} PROPERTIES BUILD_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH ON
                                             INSTALL_RPATH "${libraries};${libraries}/cntk")
  if(CNTK_BUNDLE_FROM)
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
      COMMAND ${CMAKE_COMMAND} -DBINARY=$<TARGET_FILE:${target}> -DPREFIX=${CNTK_BUNDLE_FROM} -DPATCHELF=${PATCHELF}
              -DNM=${CMAKE_NM} -DSTRIP=${CMAKE_STRIP} -DBUNDLE=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cntk
              -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  endif()
endfunction()

# For a library that exports our C interfaces and nothing else.
function(cntk_seal target)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map)
  if(WIN32)
    target_link_options(${target} PRIVATE LINKER:--export-all-symbols)  # that the script allows
  endif()
  # A sanitizer's functions come from the program.
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()
