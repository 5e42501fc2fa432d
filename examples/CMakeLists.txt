set(CMAKE_UNITY_BUILD OFF)

foreach(task IN ITEMS stream chat serve rebalance)
  add_executable(example_${task}_c c/${task}.c)
  target_link_libraries(example_${task}_c PRIVATE mx::mx Threads::Threads)
  add_executable(example_${task} cpp/${task}.cc)
  target_link_libraries(example_${task} PRIVATE mx::cpp Threads::Threads)
endforeach()

add_library(example_backend OBJECT plugin/example_backend.c)
target_link_libraries(example_backend PUBLIC mx_headers m)
