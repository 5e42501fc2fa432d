# The installed tree, and the tarball and deb that CPack makes of it.
include(CMakePackageConfigHelpers)

set(recipes ${PROJECT_SOURCE_DIR}/packaging/recipes)
set(generated ${PROJECT_BINARY_DIR}/recipes)

set(static_links m dl pthread)
if(NOT MX_STATIC_RUNTIME)
  list(PREPEND static_links stdc++)
endif()
list(JOIN static_links " -l" static_link_flags)

configure_package_config_file(${recipes}/mxConfig.cmake.in ${generated}/mxConfig.cmake
                              INSTALL_DESTINATION lib/cmake/mx)
write_basic_package_version_file(${generated}/mxConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(${recipes}/mx.pc.in ${generated}/mx.pc @ONLY)
configure_file(${recipes}/mx-static.pc.in ${generated}/mx-static.pc @ONLY)

install(DIRECTORY include/ bindings/cpp/include/ DESTINATION include)
install(DIRECTORY ${MX_LICENSES}/ DESTINATION share/doc/mx/licenses)
install(FILES ${PROJECT_BINARY_DIR}/lib/libmx.a DESTINATION lib)
install(FILES ${generated}/mxConfig.cmake ${generated}/mxConfigVersion.cmake
        DESTINATION lib/cmake/mx)
install(FILES ${generated}/mx.pc ${generated}/mx-static.pc DESTINATION lib/pkgconfig)
if(NOT MX_MINIMAL)
  install(TARGETS mx mx_cli LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
endif()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME mx-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The mx authors")
set(CPACK_DEBIAN_PACKAGE_NAME libmx-dev)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.28), libgcc-s1 | libgcc1")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The library, its headers and plugins, and the mx command.")
file(WRITE ${generated}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${generated}/triggers)
include(CPack)
