# Lays the package out in <build>/python/mxinfer, which the tests import and the wheel is made of.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/mxinfer)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
mx_generate_wrapper(wrapper python ${generated} -module _native -interface _mx)

Python_add_library(mx_python_module MODULE ${wrapper})
target_compile_definitions(mx_python_module PRIVATE Py_LIMITED_API=0x030b0000 SWIG_TYPE_TABLE=mx)
set_target_properties(mx_python_module PROPERTIES OUTPUT_NAME _mx SUFFIX .abi3.so)
mx_link_wrapper(mx_python_module "$ORIGIN/lib")

file(GLOB sources CONFIGURE_DEPENDS mxinfer/*.py mxinfer/*.pyi mxinfer/py.typed)
mx_bundle_commands(bundle ${package}/lib)
add_custom_command(OUTPUT ${package}/__init__.py
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${package}
  ${bundle}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:mx_cli> ${package}/bin/mx
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${MX_LICENSES} ${package}/licenses
  COMMAND ${CMAKE_COMMAND} -E copy ${sources} ${generated}/_native.py
          $<TARGET_FILE:mx_python_module> ${package}
  DEPENDS ${sources} mx ${MX_PLUGINS} mx_cli mx_python_module
  VERBATIM)
add_custom_target(mx_python ALL DEPENDS ${package}/__init__.py)

install(DIRECTORY ${package} DESTINATION . USE_SOURCE_PERMISSIONS COMPONENT python EXCLUDE_FROM_ALL
        PATTERN __pycache__ EXCLUDE)
