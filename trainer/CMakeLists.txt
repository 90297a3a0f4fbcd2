find_package(FastFloat CONFIG REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)
# Their own CMake packages would demand the headers of every compression library.
find_library(ZIP_LIBRARY zip REQUIRED)
find_library(PNG_LIBRARY png16 REQUIRED)

cntk_layer(data data USES base LIBRARIES FastFloat::fast_float libjpeg-turbo::turbojpeg ${ZIP_LIBRARY} ${PNG_LIBRARY})

# Each of the other folders is a layer, listed after those that it uses.
foreach(layer config builder ndl brainscript autodiff step learners feeding distributed loop library)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${layer}/CMakeLists.txt)
    add_subdirectory(${layer})
  endif()
endforeach()

add_subdirectory(c)
