set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)

add_executable(example_stream c/stream.c)
target_link_libraries(example_stream PRIVATE mx::mx)

add_executable(example_rebalance cpp/rebalance.cc)
target_link_libraries(example_rebalance PRIVATE mx::cpp)

add_library(example_backend OBJECT plugin/example_backend.c)
target_link_libraries(example_backend PUBLIC mx_headers m)
