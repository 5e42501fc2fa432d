add_executable(chat_driver driver.cc)
target_link_libraries(chat_driver PRIVATE mx_chat mx_checkpoint deps::nlohmann_json)
target_compile_options(chat_driver PRIVATE -O0)  # quicker to build
