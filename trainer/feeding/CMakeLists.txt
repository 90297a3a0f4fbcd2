find_library(ZLIB_LIBRARY z REQUIRED)

cntk_layer(feeding . USES config data LIBRARIES absl::strings ${ZLIB_LIBRARY})
set_source_files_properties(augmentation.cpp PROPERTIES COMPILE_OPTIONS -O3)
