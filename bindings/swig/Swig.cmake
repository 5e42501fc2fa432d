find_package(SWIG 4.5 REQUIRED)
set(MX_SWIG_DIR ${CMAKE_CURRENT_LIST_DIR})

# mx_generate_wrapper(RESULT LANGUAGE FOLDER [OPTION...])
#
# Has SWIG write the language's half of the private layer to FOLDER, and sets RESULT to the C++ half.
function(mx_generate_wrapper result language folder)
  set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/wrapper.cxx)
  add_custom_command(OUTPUT ${wrapper}
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${folder}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${SWIG_EXECUTABLE} -${language} -c++ -Werror ${ARGN} -I${PROJECT_SOURCE_DIR}/include
            -outdir ${folder} -o ${wrapper} ${MX_SWIG_DIR}/mx.i
    DEPENDS ${PROJECT_SOURCE_DIR}/include/mx/mx.h ${MX_SWIG_DIR}/mx.i ${MX_SWIG_DIR}/structs.i
            ${MX_SWIG_DIR}/${language}.i
    VERBATIM)
  set(${result} ${wrapper} PARENT_SCOPE)
endfunction()

# mx_link_wrapper(TARGET RUN_PATH)
function(mx_link_wrapper target run_path)
  target_include_directories(${target} PRIVATE ${MX_SWIG_DIR})
  target_link_libraries(${target} PRIVATE mx)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
    INSTALL_RPATH ${run_path} BUILD_WITH_INSTALL_RPATH ON UNITY_BUILD OFF)
endfunction()

set(MX_PLUGINS)
foreach(plugin IN ITEMS mx_cuda mx_gloo)
  if(TARGET ${plugin})
    list(APPEND MX_PLUGINS ${plugin})
  endif()
endforeach()

# mx_bundle_commands(RESULT FOLDER)
#
# Sets RESULT to the commands that put libmx in FOLDER, and MX_PLUGINS where it looks for them.
function(mx_bundle_commands result folder)
  set(copy COMMAND ${CMAKE_COMMAND} -E copy)
  set(commands ${copy} $<TARGET_FILE:mx> ${folder}/$<TARGET_SONAME_FILE_NAME:mx>)
  foreach(plugin IN LISTS MX_PLUGINS)
    list(APPEND commands ${copy} $<TARGET_FILE:${plugin}> ${folder}/mx/$<TARGET_FILE_NAME:${plugin}>)
  endforeach()
  set(${result} ${commands} PARENT_SCOPE)
endfunction()
