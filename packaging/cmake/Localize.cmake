# Makes every symbol that OBJECT defines local, apart from mx_*. Run as a script.
cmake_minimum_required(VERSION 4.4)

# objcopy cannot make a GNU "unique" symbol local until it has been made weak.
execute_process(COMMAND ${NM} --defined-only --extern-only --just-symbols ${OBJECT}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "\nmx_[^\n]*" "" private_symbols "\n${symbols}")
file(WRITE ${OBJECT}.private "${private_symbols}")
execute_process(COMMAND ${OBJCOPY} --weaken-symbols=${OBJECT}.private ${OBJECT}
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${OBJCOPY} --localize-symbols=${OBJECT}.private --strip-debug ${OBJECT}
                COMMAND_ERROR_IS_FATAL ANY)
