find_package(FastFloat CONFIG REQUIRED)
# Their own CMake packages would demand the headers of every compression library. Static ones need this order.
foreach(name tiff zip png16 jpeg webpdemux webp z)
  find_library(CNTK_LIBRARY_${name} ${name} REQUIRED)
  list(APPEND libraries ${CNTK_LIBRARY_${name}})
endforeach()

cntk_layer(data/formats . USES base LIBRARIES FastFloat::fast_float ${libraries})
set_source_files_properties(image_pipeline.cpp PROPERTIES COMPILE_OPTIONS -O3)
