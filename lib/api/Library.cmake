# Links the layers into the library that applications use.
add_library(mx SHARED)
add_library(mx::mx ALIAS mx)
target_link_libraries(mx PUBLIC mx_headers PRIVATE mx_api)
target_link_options(mx PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map
  LINKER:--gc-sections LINKER:--as-needed LINKER:--no-undefined)
set_target_properties(mx PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
