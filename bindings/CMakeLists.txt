find_package(CLI11 REQUIRED)

add_library(mx_cpp INTERFACE)
add_library(mx::cpp ALIAS mx_cpp)
target_include_directories(mx_cpp INTERFACE cpp/include)
target_link_libraries(mx_cpp INTERFACE mx)

add_executable(mx_cli
  cli/bench.cc cli/experts.cc cli/heat_map.cc cli/inputs.cc cli/inspect.cc cli/main.cc
  cli/run.cc cli/terminal.cc)
target_link_libraries(mx_cli PRIVATE mx::cpp CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(mx_cli PROPERTIES OUTPUT_NAME mx)
