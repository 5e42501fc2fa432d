#include "moe/rank_exchange.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <numeric>

#include "backends/layout.h"
#include "base/error.h"

namespace mx {
namespace {

// No rank's pass has this many.
constexpr int64_t kMaxRoundRows = 1 << 21;

// Adds a transfer for each rank's part of a list that is in order of rank. `size` is in items.
template <class Item, class Size>
void AddTransfers(std::span<const RoundHeader> headers, Item* items, Size size,
                  std::vector<Transfer>& transfers) {
  for (int peer = 0; peer < std::ssize(headers); ++peer) {
    const int64_t count = size(headers[peer]);
    if (count > 0) transfers.push_back({peer, std::as_writable_bytes(std::span(items, count))});
    items += count;
  }
}

int64_t TaskCount(const RoundHeader& header) { return header.tasks; }
int64_t ReplyCount(const RoundHeader& header) { return header.rows > 0 ? 1 : 0; }

}  // namespace

RankExchange::Turn::Turn(RankExchange* exchange) : exchange_(exchange) {
  if (exchange == nullptr) return;
  std::unique_lock lock(exchange->mutex_);
  exchange->pass_waiting_ = true;
  exchange->turn_ended_.wait(lock, [&] { return !exchange->taken_; });
  exchange->pass_waiting_ = false;
  exchange->taken_ = true;
}

RankExchange::Turn::~Turn() {
  if (exchange_ == nullptr) return;
  const std::lock_guard lock(exchange_->mutex_);
  exchange_->taken_ = false;
  exchange_->turn_ended_.notify_all();
}

RankExchange::RankExchange(RankGroup& group, Collective* gpus, Backend& backend,
                           const ExpertDirectory& directory, int64_t width)
    : group_(group),
      gpus_(gpus),
      backend_(backend),
      directory_(directory),
      width_(width),
      guest_work_(directory.devices().size()),
      runner_(backend, directory.devices()) {
  for (Traffic* traffic : {&own_, &guests_}) {
    traffic->headers.resize(group.count());
    traffic->replies.resize(group.count());
  }
  service_ = StartThread([this] { Serve(); });
}

RankExchange::~RankExchange() {
  group_.End(Failure(Code::kDevice));
  service_.join();
}

void RankExchange::Serve() {
  while (group_.AwaitCall()) {
    std::unique_lock lock(mutex_);
    turn_ended_.wait(lock, [&] { return !taken_ && !pass_waiting_; });
    taken_ = true;
    lock.unlock();
    if (RoundCalled()) ServeRound();
    lock.lock();
    taken_ = false;
    turn_ended_.notify_all();
  }
}

void RankExchange::ServeIfCalled() {
  if (!RoundCalled()) return;
  backend_.Finish();
  ServeRound();
}

// The backend must have none of this rank's own work queued.
void RankExchange::ServeRound() noexcept {
  try {
    Round({}, [] {});
  } catch (...) {
    group_.End(Failure::FromCurrentException());  // steps that need another rank are told of it
    backend_.Abandon();
  }
}

void RankExchange::Round(const Request& request, FunctionRef<void()> run_own) {
  std::exception_ptr own_failure;
  group_.InStep([&] {
    // A failure drops all that is queued, so this rank's work and its guests' are never mixed.
    const auto keep_apart = [&] {
      if (guests_.rows > 0) backend_.Finish();
    };
    Dispatch(request);
    keep_apart();
    try {
      run_own();
      keep_apart();
    } catch (...) {
      own_failure = std::current_exception();
    }
    RunGuests();
    Combine(request);
  });
  if (own_failure) std::rethrow_exception(own_failure);
  TakeReplies(request);
}

void RankExchange::MakeRoom(Traffic& traffic) {
  int64_t tasks = 0;
  traffic.rows = 0;
  for (const RoundHeader& header : traffic.headers) {
    CheckIndex(header.rows, kMaxRoundRows, "row count");
    CheckIndex(header.tasks, header.rows + 1, "task count");
    traffic.rows += header.rows;
    tasks += header.tasks;
  }
  traffic.tasks.resize(tasks);
  if (traffic.rows <= traffic.outputs.count) return;
  backend_.Finish();  // queued work may still read the old ones
  traffic.inputs = backend_.AllocateRows(traffic.rows + traffic.rows / 2, width_);
  traffic.outputs = backend_.AllocateRows(traffic.inputs.count, width_);
}

void RankExchange::Dispatch(const Request& request) {
  own_.tasks.clear();
  input_rows_.clear();
  output_rows_.clear();
  for (int peer = 0; peer < group_.count(); ++peer) {
    RoundHeader& header = own_.headers[peer] = {.layer = request.layer};
    for (const RemoteTask& task : request.tasks) {
      if (directory_.devices()[task.device]->info().remote_rank != peer) continue;
      const int64_t count = std::ssize(task.input_rows);
      own_.tasks.push_back(
          {static_cast<int32_t>(task.device), static_cast<int32_t>(task.expert), count});
      for (int64_t i = 0; i < count; ++i) {
        input_rows_.push_back(task.input_rows[i]);
        output_rows_.push_back(static_cast<int32_t>(task.first_output + i));
      }
      ++header.tasks;
      header.rows += count;
    }
  }
  group_.OpenRound(own_.headers, guests_.headers);
  MakeRoom(own_);
  MakeRoom(guests_);

  if (own_.rows > 0) backend_.Gather(request.in, input_rows_, own_.inputs.First(own_.rows));
  AddTransfers(own_.headers, own_.tasks.data(), TaskCount, sends_);
  AddTransfers(guests_.headers, guests_.tasks.data(), TaskCount, receives_);
  MoveRows(own_, own_.inputs, guests_, guests_.inputs);
}

void RankExchange::RunGuests() {
  if (guests_.rows == 0) return;
  Reply reply{};
  const Clock::time_point start = Clock::now();
  try {
    guest_rows_.resize(guests_.rows);
    std::iota(guest_rows_.begin(), guest_rows_.end(), 0);
    runner_.Clear();
    const WireTask* task = guests_.tasks.data();
    int64_t first = 0;
    for (const RoundHeader& header : guests_.headers) {
      for (const WireTask* end = task + header.tasks; task < end; first += task++->rows) {
        CheckIndex(task->rows - 1, guests_.rows - first, "row");
        guest_experts_.push_back(directory_.FindLoaded(header.layer, task->expert, task->device));
        runner_.Add(task->device, {guest_experts_.back().get(),
                                   std::span(guest_rows_).subspan(first, task->rows), first});
      }
    }
    runner_.Run(guests_.inputs.First(guests_.rows), guests_.outputs.First(guests_.rows),
                guest_work_);
  } catch (...) {
    const Failure failure = Failure::FromCurrentException();
    reply.code = static_cast<int64_t>(failure.code());
    std::string_view(failure.message()).copy(reply.message.data(), reply.message.size() - 1);
    backend_.Abandon();
  }
  guest_experts_.clear();
  reply.seconds_per_row = SecondsSince(start) / static_cast<double>(guests_.rows);
  std::ranges::fill(guests_.replies, reply);
}

void RankExchange::Combine(const Request& request) {
  AddTransfers(guests_.headers, guests_.replies.data(), ReplyCount, sends_);
  AddTransfers(own_.headers, own_.replies.data(), ReplyCount, receives_);
  MoveRows(guests_, guests_.outputs, own_, own_.outputs);
  if (own_.rows > 0) backend_.Scatter(own_.outputs.First(own_.rows), output_rows_, request.out);
}

// Also makes the transfers that are waiting in `sends_` and `receives_`, which are of host memory.
void RankExchange::MoveRows(const Traffic& from, Rows source, const Traffic& to, Rows target) {
  const auto transfer = [&](Collective& collective) {
    collective.AllToAll(sends_, receives_);
    sends_.clear();
    receives_.clear();
  };
  const int64_t stride = RowStride(width_);
  const auto floats = [stride](const RoundHeader& header) { return header.rows * stride; };
  const bool through_host = gpus_ == nullptr && !backend_.on_host();
  Rows landing = target.First(to.rows);
  if (through_host) {
    if (from.rows > 0) source = backend_.Read(source.First(from.rows));
    landing.data = landing_.Reserve<float>(to.rows * stride);
  }
  if (gpus_ != nullptr) transfer(group_.mesh());
  AddTransfers(from.headers, source.data, floats, sends_);
  AddTransfers(to.headers, landing.data, floats, receives_);
  transfer(gpus_ != nullptr ? *gpus_ : group_.mesh());
  if (through_host && to.rows > 0) backend_.Write(landing, target.First(to.rows));
}

void RankExchange::TakeReplies(const Request& request) const {
  const Reply* reply = own_.replies.data();
  const WireTask* task = own_.tasks.data();
  for (int peer = 0; peer < group_.count(); ++peer) {
    const RoundHeader& header = own_.headers[peer];
    if (header.rows == 0) continue;
    if (reply->code != 0) {
      const char* text = reply->message.data();
      Fail(reply->code == static_cast<int64_t>(Code::kOutOfMemory) ? Code::kOutOfMemory
                                                                   : Code::kDevice,
           "rank {}: {}", peer, std::string_view(text, strnlen(text, reply->message.size())));
    }
    for (const WireTask* end = task + header.tasks; task < end; ++task) {
      request.work[task->device].rows += task->rows;
      request.work[task->device].seconds +=
          reply->seconds_per_row * static_cast<double>(task->rows);
    }
    ++reply;
  }
}

}  // namespace mx
