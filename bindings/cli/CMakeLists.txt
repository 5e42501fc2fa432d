add_executable(mx_cli
  batch.cc batch_file.cc bench.cc chat.cc experts.cc heat_map.cc inspect.cc loading.cc main.cc
  prompt.cc quantize.cc ranks.cc run.cc terminal.cc text_input.cc)
target_link_libraries(mx_cli PRIVATE mx::cpp deps::cli11 deps::nlohmann_json Threads::Threads)
target_compile_options(mx_cli PRIVATE $<$<CONFIG:Release>:-O1>)  # quicker to build
set_target_properties(mx_cli PROPERTIES OUTPUT_NAME mx)
