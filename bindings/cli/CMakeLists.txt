add_executable(mx_cli
  batch.cc bench.cc chat.cc experts.cc heat_map.cc inputs.cc inspect.cc main.cc
  quantize.cc ranks.cc run.cc terminal.cc)
target_link_libraries(mx_cli PRIVATE mx::cpp CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(mx_cli PROPERTIES OUTPUT_NAME mx)
