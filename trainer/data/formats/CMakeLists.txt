find_package(FastFloat CONFIG REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)
find_library(UTF8_LIBRARY utf8_validity REQUIRED)  # It comes with protobuf.
# Their own CMake packages would demand the headers of every compression library.
find_library(ZIP_LIBRARY zip REQUIRED)
find_library(PNG_LIBRARY png16 REQUIRED)

cntk_layer(data/formats . USES base LIBRARIES FastFloat::fast_float libjpeg-turbo::turbojpeg ${ZIP_LIBRARY} ${PNG_LIBRARY}
           ${UTF8_LIBRARY})
