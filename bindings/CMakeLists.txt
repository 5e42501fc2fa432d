add_library(mx_cpp INTERFACE)
add_library(mx::cpp ALIAS mx_cpp)
target_include_directories(mx_cpp INTERFACE cpp/include)
target_link_libraries(mx_cpp INTERFACE mx)

add_subdirectory(cli)
