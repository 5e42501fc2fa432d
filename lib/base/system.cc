#include "base/system.h"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <limits>
#include <memory>
#include <ranges>
#include <set>
#include <string_view>
#include <thread>

#include "base/arithmetic.h"
#include "base/error.h"

namespace mx {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// Kernel files report no size, so File cannot read them. Empty if missing.
std::string ReadKernelFile(const Path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text;
  for (int c = 0; file && (c = getc_unlocked(file.get())) != EOF;) text += static_cast<char>(c);
  return text;
}

// The number after `label`; unset where there is none, as for a limit of "max".
std::optional<int64_t> NumberAfter(const std::string& text, std::string_view label = "") {
  const size_t at = text.find(label);
  if (at == std::string::npos) return std::nullopt;
  const char* start = text.c_str() + at + label.size();
  char* end = nullptr;
  const int64_t number = std::strtoll(start, &end, 10);
  return end == start || number < 0 ? std::nullopt : std::optional(number);
}

auto Split(std::string_view text, char separator) {
  return text | std::views::split(separator) |
         std::views::transform([](auto part) { return std::string_view(part); });
}

// The process's control group and its ancestors, each of which may set a limit. Version 1 keeps
// a tree for each controller; version 2 has one, listed with no controller's name.
std::vector<Path> ControlGroups(const Path& root, const std::string& controller) {
  std::vector<Path> groups;
  const std::string lines = ReadKernelFile(root / "proc/self/cgroup");
  for (const std::string_view line : Split(lines, '\n')) {
    // "id:controllers:group"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string_view names = line.substr(first + 1, second - first - 1);
    const std::string_view group = line.substr(second + 1);
    if (!names.empty() && !std::ranges::contains(Split(names, ','), controller)) continue;
    groups.push_back(root / (names.empty() ? "sys/fs/cgroup" : "sys/fs/cgroup/" + controller));
    for (const Path& part : Path(group).relative_path()) groups.push_back(groups.back() / part);
  }
  return groups;
}

int64_t CpuQuota(const Path& root) {
  int64_t cpus = kUnlimited;
  for (const Path& group : ControlGroups(root, "cpu")) {
    std::string limit = ReadKernelFile(group / "cpu.max");
    if (limit.empty()) {
      limit = ReadKernelFile(group / "cpu.cfs_quota_us") + " " +
              ReadKernelFile(group / "cpu.cfs_period_us");
    }
    const auto quota = NumberAfter(limit);
    const int64_t period = NumberAfter(limit, " ").value_or(0);
    if (quota && period > 0) cpus = std::min(cpus, CeilDiv(*quota, period));
  }
  return cpus;
}

std::optional<int64_t> MemoryLimit(const Path& group) {
  return NumberAfter(ReadKernelFile(group / "memory.max") +
                     ReadKernelFile(group / "memory.limit_in_bytes"));
}

// What the group holds and cannot give up; its file cache is reclaimed on demand.
int64_t MemoryHeld(const Path& group) {
  const std::string stat = "\n" + ReadKernelFile(group / "memory.stat");
  return NumberAfter(stat, "\nanon ").value_or(NumberAfter(stat, "\ntotal_rss ").value_or(0));
}

int64_t KilobytesIn(const Path& meminfo, std::string_view label) {
  const auto kilobytes = NumberAfter(ReadKernelFile(meminfo), label);
  return kilobytes ? *kilobytes * 1024 : kUnlimited;
}

std::vector<int> AllowedCpus() {
  std::vector<int> cpus;
  cpu_set_t mask;
  const bool known = sched_getaffinity(0, sizeof mask, &mask) == 0;
  const int count = known ? CPU_SETSIZE : static_cast<int>(std::thread::hardware_concurrency());
  for (int cpu = 0; cpu < count; ++cpu) {
    if (!known || CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

// "0-3,8"
std::set<int> ParseList(const std::string& text) {
  std::set<int> numbers;
  for (const std::string_view part : Split(text, ',')) {
    const std::string range(part);
    const auto first = NumberAfter(range);
    if (!first) continue;
    const int64_t last = NumberAfter(range, "-").value_or(*first);
    for (int64_t number = *first; number <= last; ++number) {
      numbers.insert(static_cast<int>(number));
    }
  }
  return numbers;
}

}  // namespace

int DefaultThreadCount(const Path& root) {
  std::set<int64_t> cores;
  for (const int cpu : AllowedCpus()) {
    const Path siblings =
        root / std::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(NumberAfter(ReadKernelFile(siblings)).value_or(cpu));
  }
  return static_cast<int>(std::max<int64_t>(1, std::min(std::ssize(cores), CpuQuota(root))));
}

int64_t AvailableMemory(const Path& root) {
  int64_t bytes = KilobytesIn(root / "proc/meminfo", "MemAvailable:");
  for (const Path& group : ControlGroups(root, "memory")) {
    if (const auto limit = MemoryLimit(group)) bytes = std::min(bytes, *limit - MemoryHeld(group));
  }
  return std::max<int64_t>(bytes, 0);
}

int64_t TotalMemory(const Path& root) {
  int64_t bytes = KilobytesIn(root / "proc/meminfo", "MemTotal:");
  for (const Path& group : ControlGroups(root, "memory")) {
    bytes = std::min(bytes, MemoryLimit(group).value_or(kUnlimited));
  }
  return bytes;
}

std::vector<NumaNode> NumaNodes(const Path& root) {
  const Path folder = root / "sys/devices/system/node";
  std::vector<NumaNode> nodes;
  for (const int id : ParseList(ReadKernelFile(folder / "online"))) {
    const Path node = folder / std::format("node{}", id);
    const std::set<int> own = ParseList(ReadKernelFile(node / "cpulist"));
    std::vector<int> cpus = AllowedCpus();
    std::erase_if(cpus, [&](int cpu) { return !own.contains(cpu); });
    if (!cpus.empty()) nodes.push_back({id, cpus, KilobytesIn(node / "meminfo", "MemTotal:")});
  }
  return nodes;
}

std::string HostName() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

std::optional<std::string> Environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace mx
