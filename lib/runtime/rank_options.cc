#include "runtime/rank_options.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/system.h"
#include "moe/placement.h"

namespace mx {
namespace {

struct Launcher {
  const char* rank;
  const char* count;
  const char* local_rank;
  // Together they tell one job from another.
  std::array<const char*, 4> job;
};

// torchrun, Open MPI, MPICH and Slurm. The last often starts one of the others.
constexpr Launcher kLaunchers[] = {
    {"RANK",
     "WORLD_SIZE",
     "LOCAL_RANK",
     {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", {"PMI_KVSNAME", "PMI_JOBID"}},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

int NumberIn(const char* variable) {
  const std::string text = Environment(variable).value_or("");
  int number = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr !=
          text.data() + text.size() ||
      number < 0) {
    Fail(Code::kInvalidArgument, "{} must be a whole number, but is '{}'", variable, text);
  }
  return number;
}

// Jobs on different hosts may all call their first one "localhost".
std::string JobPart(std::string_view variable, const std::string& value) {
  const bool loopback =
      value.starts_with("localhost") || value.starts_with("127.") || value == "::1";
  return variable == "MASTER_ADDR" && loopback ? HostName() : value;
}

// In the home folder, which only its owner can write to and a cluster's hosts usually share.
Path JobFolder(const Launcher& launcher) {
  std::string job;
  for (const char* variable : launcher.job) {
    if (variable == nullptr) break;
    if (const auto value = Environment(variable)) job += "-" + JobPart(variable, *value);
  }
  const std::optional<std::string> home = Environment("HOME");
  if (job.empty() || !home) return {};
  std::ranges::replace(job, '/', '-');
  return Within(*home, ".cache/mx/ranks" + job);
}

void ReadLauncher(RankOptions& options) {
  const auto* launcher = std::ranges::find_if(
      kLaunchers, [](const Launcher& known) { return Environment(known.count).has_value(); });
  if (launcher == std::end(kLaunchers)) {
    Fail(Code::kInvalidArgument,
         "the count of ranks is not given, and no launcher has set any of {}",
         JoinNames(kLaunchers, [](const Launcher& known) { return known.count; }));
  }
  options.count = NumberIn(launcher->count);
  options.rank = NumberIn(launcher->rank);
  options.local_rank =
      Environment(launcher->local_rank) ? NumberIn(launcher->local_rank) : options.rank;
  options.owns_rendezvous = options.rendezvous.empty();
  if (options.owns_rendezvous) options.rendezvous = JobFolder(*launcher);
}

}  // namespace

std::optional<RankOptions> ResolveRankOptions(RankOptions options) {
  if (options.rendezvous.empty()) options.rendezvous = Environment("MX_RENDEZVOUS").value_or("");
  options.local_rank = options.rank;
  if (options.count == 0) ReadLauncher(options);
  if (options.count < 1 || options.count > kMaxDevices) {
    Fail(Code::kInvalidArgument, "the count of ranks is {}, but must be from 1 to {}",
         options.count, kMaxDevices);
  }
  CheckIndex(options.rank, options.count, "rank");
  if (options.timeout < Clock::duration()) Fail(Code::kInvalidArgument, "the timeout is negative");
  if (options.count == 1) return std::nullopt;
  if (options.rendezvous.empty()) {
    Fail(Code::kInvalidArgument,
         "ranks need a folder to meet in: set `rendezvous` or MX_RENDEZVOUS");
  }
  if (options.timeout == Clock::duration()) options.timeout = kDefaultTimeout;
  if (options.network_interface.empty()) options.network_interface = kLoopback;
  return options;
}

}  // namespace mx
