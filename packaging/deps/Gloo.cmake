# Gloo's TCP transport alone, mended so that it cannot end or disturb the host process.
unpack_source(gloo
  http://deb.debian.org/debian/pool/main/g/gloo/gloo_0.0~git20231202.5354032.orig.tar.xz
  66d6fadb7b07cfcff08f74ae2acfab504e780d6b7536ee74d2011718cda25030)
set(tcp gloo/gloo/transport/tcp)

# Writing to a closed socket must not raise SIGPIPE, and the host's children must not keep one open.
replace_in_source(${tcp}/pair.cc "rv = writev(fd_, iov.data(), ioc);" [[msghdr message = {};
    message.msg_iov = iov.data();
    message.msg_iovlen = ioc;
    rv = sendmsg(fd_, &message, MSG_NOSIGNAL);]])
replace_in_source(${tcp}/socket.cc "::write(fd_, buf, count)" "::send(fd_, buf, count, MSG_NOSIGNAL)")
replace_in_source(${tcp}/socket.cc "SOCK_STREAM |" "SOCK_CLOEXEC | SOCK_STREAM |")
replace_in_source(${tcp}/socket.cc "::accept(fd_, (struct sockaddr*)&addr, &addrlen)"
  "::accept4(fd_, (struct sockaddr*)&addr, &addrlen, SOCK_CLOEXEC)")

# An exception on the I/O thread must fail its connection, not the process.
replace_in_source(${tcp}/pair.cc "    handleReadWrite(events);\n" [[
    try { handleReadWrite(events); } catch (...) { if (!ex_) signalException(std::current_exception()); }
]])
replace_in_source(${tcp}/loop.cc "h->handleEvents(events[i].events);"
  "try { h->handleEvents(events[i].events); } catch (...) {}")

# That thread must sleep when idle, so whoever needs it to go round wakes it.
replace_in_source(${tcp}/loop.cc "events.size(), 10);" "events.size(), -1);")
replace_in_source(${tcp}/loop.cc "done_ = true;" "done_ = true; defer(nullptr);")
replace_in_source(${tcp}/loop.cc "cv_.wait(lock);" "defer(nullptr); cv_.wait(lock);")
replace_in_source(${tcp}/loop.cc "  functions_.push_back(" "  if (fn) functions_.push_back(")
replace_in_source(${tcp}/loop.cc "cv_.notify_all();"
  "{ std::lock_guard<std::mutex> lock(m_); cv_.notify_all(); }")

set(gloo ${CMAKE_BINARY_DIR}/src/gloo/gloo)
set(GLOO_VERSION_MAJOR 0)
set(GLOO_VERSION_MINOR 5)
set(GLOO_VERSION_PATCH 0)
set(GLOO_HAVE_TRANSPORT_TCP ON)
configure_file(${gloo}/config.h.in ${gloo}/config.h)
file(GLOB sources ${gloo}/transport/*.cc ${gloo}/transport/tcp/*.cc)
add_library(gloo STATIC ${sources}
  ${gloo}/common/linux.cc ${gloo}/common/logging.cc ${gloo}/common/utils.cc)
target_include_directories(gloo PRIVATE ${gloo}/..)
target_compile_options(gloo PRIVATE -O1 "SHELL:-include cstdint" "SHELL:-include array")
