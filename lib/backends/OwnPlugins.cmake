# The CUDA and Gloo plugins, which go in mx/ beside libmx.
include(${CMAKE_CURRENT_LIST_DIR}/cuda/Toolkit.cmake)

# Plugins and ranks must agree with libmx on these files, so they compare a digest of them.
set(seams backends/activation.h backends/backend.h backends/choice.h backends/collective.h
          backends/encoding.h backends/expert_device.h backends/gpu.h backends/layout.h
          backends/own_plugins.h backends/rows.h backends/types.h base/error.h base/file.h
          base/memory.h checkpoint/dtype.h checkpoint/tensor.h moe/rank_exchange.h moe/rank_group.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${seams})
set(digest "")
foreach(seam IN LISTS seams)
  file(READ ${seam} text)
  string(SHA1 digest "${digest}${text}")
endforeach()
string(SUBSTRING ${digest} 0 8 digest)
file(CONFIGURE OUTPUT ${generated}/plugin_build.h
     CONTENT "#define MX_PLUGIN_BUILD \"${PROJECT_VERSION}-${digest}\"\n")
target_include_directories(mx_backends SYSTEM PUBLIC ${generated})

# mx_add_plugin(TARGET FOLDER SOURCES...)
function(mx_add_plugin target folder)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE mx_backends)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections
                      LINKER:--as-needed LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

if(MX_WITH_GLOO)
  mx_add_plugin(mx_gloo ${PROJECT_BINARY_DIR}/lib/mx backends/gloo/mesh.cc)
  target_link_libraries(mx_gloo PRIVATE deps::gloo)
  add_dependencies(mx mx_gloo)
  install(TARGETS mx_gloo LIBRARY DESTINATION lib/mx)
endif()

if(MX_WITH_CUDA)
  add_subdirectory(backends/cuda)
endif()
