# Writes the NuGet package to <build>/packages.
find_program(DOTNET dotnet REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
mx_generate_wrapper(wrapper csharp ${generated} -namespace MxInfer -dllimport mx_csharp
                    -DSWIG_CSHARP_NO_STRING_HELPER)
add_library(mx_csharp_module MODULE ${wrapper})
set_target_properties(mx_csharp_module PROPERTIES OUTPUT_NAME mx_csharp)
mx_link_wrapper(mx_csharp_module "$ORIGIN")

set(native ${CMAKE_CURRENT_BINARY_DIR}/native)
string(REPLACE x86_64 x64 architecture ${CMAKE_SYSTEM_PROCESSOR})
string(REPLACE aarch64 arm64 architecture ${architecture})
set(package ${PROJECT_BINARY_DIR}/packages/MxInfer.${PROJECT_VERSION}.nupkg)

file(GLOB sources CONFIGURE_DEPENDS MxInfer/*.cs MxInfer/MxInfer.*)
mx_bundle_commands(bundle ${native})
add_custom_command(OUTPUT ${package}
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${native} ${package}
  ${bundle}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:mx_csharp_module> ${native}
  COMMAND ${DOTNET} pack ${CMAKE_CURRENT_SOURCE_DIR}/MxInfer --nologo --verbosity quiet
          --disable-build-servers --artifacts-path artifacts --output ${PROJECT_BINARY_DIR}/packages
          -p:Version=${PROJECT_VERSION} -p:Description=${PROJECT_DESCRIPTION}
          -p:MxGenerated=${generated} -p:MxNative=${native} -p:MxLicenses=${MX_LICENSES}
          -p:MxRuntime=linux-${architecture}
  DEPENDS ${sources} mx ${MX_PLUGINS} mx_csharp_module
  VERBATIM)
add_custom_target(mx_csharp ALL DEPENDS ${package})
