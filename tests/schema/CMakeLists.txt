target_sources(unit_tests PRIVATE constraint_test.cc)
target_link_libraries(unit_tests PRIVATE mx_schema)

add_executable(schema_driver driver.cc)
target_link_libraries(schema_driver PRIVATE mx_schema deps::nlohmann_json)
