#include "ranks.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace mx::cli {

RankPlace::RankPlace(const RankArguments& arguments)
    : folder_(arguments.rendezvous), network_interface_(arguments.network_interface) {
  if (!arguments.count) return;
  options_ = MX_INIT(mx_rank_options);
  options_->count = *arguments.count;
  options_->network_interface = network_interface_.c_str();
  options_->timeout_milliseconds = static_cast<int64_t>(arguments.timeout_seconds * 1000);
  if (options_->count > 1 && folder_.empty()) {
    folder_ = std::filesystem::temp_directory_path() / "mx-ranks-XXXXXX";
    if (mkdtemp(folder_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), folder_);
    owns_folder_ = true;
  }
  options_->rendezvous = folder_.c_str();

  const pid_t parent = getpid();
  for (int rank = 1; rank < options_->count; ++rank) {
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
    if (child > 0) {
      children_.push_back(child);
      continue;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    options_->rank = rank;
    children_.clear();
    owns_folder_ = false;
    return;
  }
}

RankPlace::~RankPlace() {
  for (const pid_t child : children_) kill(child, SIGKILL);
  Reap();
  RemoveFolder();
}

void RankPlace::RemoveFolder() {
  std::error_code error;
  // It fails if another rank removes its own file meanwhile, and is then tried again.
  if (owns_folder_) std::filesystem::remove_all(folder_, error);
  owns_folder_ = owns_folder_ && error;
}

void RankPlace::Apply(mx_model_options& options) const {
  if (options_) options.ranks = &*options_;
}

void RankPlace::Reap() {
  for (const pid_t child : children_) waitpid(child, nullptr, 0);
  children_.clear();
}

}  // namespace mx::cli
