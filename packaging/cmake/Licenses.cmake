# Gathers in MX_LICENSES the licences of mx and of all that is linked into it. Every package
# carries that folder.
set(MX_LICENSES ${PROJECT_BINARY_DIR}/licenses)

function(mx_add_license name path)
  cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY ${MX_DEPS_DIR}/src)
  configure_file(${path} ${MX_LICENSES}/${name}.txt COPYONLY)
endfunction()

mx_add_license(mx ${PROJECT_SOURCE_DIR}/LICENSE)
mx_add_license(NOTICE ${PROJECT_SOURCE_DIR}/packaging/NOTICE.txt)
mx_add_license(abseil sentencepiece/third_party/absl/LICENSE)
mx_add_license(cli11 cli11/LICENSE)
mx_add_license(darts-clone sentencepiece/third_party/darts_clone/LICENSE)
mx_add_license(highway highway/LICENSE)
mx_add_license(nlohmann-json nlohmann-json3/LICENSE.MIT)
mx_add_license(pcre2 pcre2/LICENCE)
mx_add_license(protobuf protobuf/LICENSE)
mx_add_license(sentencepiece sentencepiece/LICENSE)
mx_add_license(utf8proc utf8proc/LICENSE.md)
mx_add_license(zlib zlib/LICENSE)
if(TARGET mx_gloo)
  mx_add_license(gloo gloo/LICENSE)
endif()
