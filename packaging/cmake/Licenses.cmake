# Gathers in MX_LICENSES the licences of mx and of all that is linked into it. Every package
# carries that folder.
set(MX_LICENSES ${PROJECT_BINARY_DIR}/licenses)

# mx_add_license(NAME FILE...)
function(mx_add_license name)
  file(MAKE_DIRECTORY ${MX_LICENSES})
  execute_process(COMMAND ${CMAKE_COMMAND} -E cat ${ARGN} OUTPUT_FILE ${MX_LICENSES}/${name}.txt
                  COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${MX_LICENSES})
mx_add_license(mx ${PROJECT_SOURCE_DIR}/LICENSE)
mx_add_license(NOTICE ${PROJECT_SOURCE_DIR}/packaging/NOTICE.txt)
