# mx_add_layer(NAME [OBJECTS] SOURCES ... [USES layers...] [LINKS libraries...])
#
# One folder of lib/. It sees its own headers and those of the layers it uses, and no others, so
# an include that points up the stack does not compile.
function(mx_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "OBJECTS" "" "SOURCES;USES;LINKS")
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/lib/${name} ${view}/${name} SYMBOLIC)

  list(TRANSFORM layer_SOURCES PREPEND ${name}/ REGEX "^[^/]")
  list(TRANSFORM layer_USES PREPEND mx_)
  if(layer_OBJECTS)
    add_library(mx_${name} OBJECT ${layer_SOURCES})
  else()
    add_library(mx_${name} STATIC ${layer_SOURCES})
  endif()
  target_include_directories(mx_${name} PUBLIC ${view})
  target_link_libraries(mx_${name} PUBLIC ${layer_USES} ${layer_LINKS})
endfunction()
