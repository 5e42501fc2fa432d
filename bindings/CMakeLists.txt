if(MX_MINIMAL)
  return()
endif()

add_library(mx_cpp INTERFACE)
add_library(mx::cpp ALIAS mx_cpp)
target_include_directories(mx_cpp INTERFACE cpp/include)
target_link_libraries(mx_cpp INTERFACE mx)

add_subdirectory(cli)
set_target_properties(mx_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib" BUILD_WITH_INSTALL_RPATH ON)

if(MX_BINDINGS)
  include(swig/Swig.cmake)
endif()
foreach(language IN LISTS MX_BINDINGS)
  add_subdirectory(${language})
endforeach()
