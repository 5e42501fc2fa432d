# Links the layers into the libraries that applications use.
if(NOT MX_MINIMAL)
  add_library(mx SHARED)
  add_library(mx::mx ALIAS mx)
  target_link_libraries(mx PUBLIC mx_headers PRIVATE mx_api)
  target_link_options(mx PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map
    LINKER:--gc-sections LINKER:--as-needed LINKER:--no-undefined
    # Unloading would pull the code from under the threads of models that are still open.
    LINKER:-z,nodelete)
  set_target_properties(mx PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
endif()

# Appends to `archives` the static libraries that a target links, directly or not.
function(mx_find_archives target)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    list(APPEND archives $<TARGET_FILE:${target}>)
  endif()
  get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
  foreach(link IN LISTS links)
    if(TARGET ${link})
      mx_find_archives(${link})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES archives)
  set(archives ${archives} PARENT_SCOPE)
endfunction()

# Hidden symbols still collide in a static link, so libmx.a is one object with only mx_* global.
mx_find_archives(mx_api)
set(archive ${PROJECT_BINARY_DIR}/lib/libmx.a)
set(localize ${PROJECT_SOURCE_DIR}/packaging/cmake/Localize.cmake)
add_custom_command(OUTPUT ${archive}
  COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -o mx.o -Wl,--force-group-allocation
          $<TARGET_OBJECTS:mx_api> -Wl,--start-group ${archives}
          $<$<BOOL:${MX_STATIC_RUNTIME}>:-l:libstdc++.a$<SEMICOLON>-lgcc> -Wl,--end-group
  COMMAND ${CMAKE_COMMAND} -DOBJECT=mx.o -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY} -P ${localize}
  COMMAND ${CMAKE_AR} crs ${archive} mx.o
  DEPENDS mx_api $<TARGET_OBJECTS:mx_api> ${archives} ${localize}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(mx_static ALL DEPENDS ${archive})

if(MX_BUILD_TESTS AND NOT MX_SANITIZE)
  target_compile_options(mx_api PRIVATE -g)  # abidiff reads the types from it
endif()
