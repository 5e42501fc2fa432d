# Unpacks the libraries that need no building. Run as a script, in the dependencies' folder.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/Sources.cmake)

unpack_source(nlohmann-json3 https://github.com/nlohmann/json/archive/v3.11.2.tar.gz
  d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273)
include(${CMAKE_CURRENT_LIST_DIR}/MendJson.cmake)
unpack_source(cli11 https://deb.debian.org/debian/pool/main/c/cli11/cli11_2.1.2+ds.orig.tar.xz
  8143d20b688e98ccce8e24562d3b68e5f47c12e896c42c7ca8553dbde5bed55d)
