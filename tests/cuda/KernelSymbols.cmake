# The kernels' OBJECTS may come from another compiler and C library than those that link them. So
# they may need only the CUDA runtime, and a few symbols that every version of glibc has.
execute_process(COMMAND ${NM} --undefined-only ${OBJECTS} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " U [^\n]+" symbols "${listing}")
if(NOT " U __cudaRegisterFunction" IN_LIST symbols)
  message(FATAL_ERROR "No kernel is registered:\n${listing}")
endif()
list(FILTER symbols EXCLUDE REGEX
     "^ U ((__)?cuda[A-Z].*|atexit|exit|memcpy|memset|__stack_chk_fail|_GLOBAL_OFFSET_TABLE_)$")
if(symbols)
  message(FATAL_ERROR "The kernels need more than the CUDA runtime: ${symbols}")
endif()
