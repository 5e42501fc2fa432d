# Writes the jar, its POM, and the jars of its sources and Javadoc to <build>/packages.
find_package(Java 17 REQUIRED COMPONENTS Development)
file(REAL_PATH ${Java_JAVAC_EXECUTABLE} javac)
cmake_path(SET jni NORMALIZE ${javac}/../../include)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
mx_generate_wrapper(wrapper java ${generated}/io/mxinfer -package io.mxinfer)
add_library(mx_jni MODULE ${wrapper})
target_include_directories(mx_jni SYSTEM PRIVATE ${jni} ${jni}/linux)
target_compile_options(mx_jni PRIVATE -fno-strict-aliasing)  # SWIG's casts from jlong need it
mx_link_wrapper(mx_jni "$ORIGIN")

set(stem ${PROJECT_BINARY_DIR}/packages/mxinfer-${PROJECT_VERSION})
set(classes ${CMAKE_CURRENT_BINARY_DIR}/classes)
string(REPLACE x86_64 amd64 architecture ${CMAKE_SYSTEM_PROCESSOR})
set(native ${classes}/io/mxinfer/native/linux-${architecture})
configure_file(pom.xml.in ${stem}.pom @ONLY)

# The lists that NativeLibrary unpacks.
list(TRANSFORM MX_PLUGINS REPLACE ".+" "mx/$<TARGET_FILE_NAME:\\0>\n" OUTPUT_VARIABLE plugin_lines)
string(JOIN "" plugin_lines ${plugin_lines})
file(GENERATE OUTPUT plugins.txt CONTENT "${plugin_lines}")
file(GENERATE OUTPUT libraries.txt
     CONTENT "$<TARGET_SONAME_FILE_NAME:mx>\n$<TARGET_FILE_NAME:mx_jni>\n")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.java)
set(compile -encoding UTF-8 --release 17 -Werror
            --source-path ${CMAKE_CURRENT_SOURCE_DIR}/src:${generated})
mx_bundle_commands(bundle ${native})
add_custom_command(OUTPUT ${stem}.jar
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${classes} javadoc
  COMMAND ${Java_JAVAC_EXECUTABLE} ${compile} -g -Xlint:all -d ${classes} ${sources}
  ${bundle}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:mx_jni> libraries.txt plugins.txt ${native}
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${MX_LICENSES} ${classes}/META-INF/licenses
  COMMAND ${CMAKE_COMMAND} -E copy ${stem}.pom ${classes}/META-INF/maven/io.mxinfer/mxinfer/pom.xml
  COMMAND ${Java_JAR_EXECUTABLE} --create --file ${stem}.jar -C ${classes} .
  COMMAND ${Java_JAVADOC_EXECUTABLE} ${compile} -quiet -Xdoclint:all,-missing -d javadoc ${sources}
  COMMAND ${Java_JAR_EXECUTABLE} --create --file ${stem}-javadoc.jar -C javadoc .
  COMMAND ${Java_JAR_EXECUTABLE} --create --file ${stem}-sources.jar
          -C ${CMAKE_CURRENT_SOURCE_DIR}/src . -C ${generated} .
  DEPENDS ${sources} ${stem}.pom mx ${MX_PLUGINS} mx_jni
  VERBATIM)
add_custom_target(mx_java ALL DEPENDS ${stem}.jar)
