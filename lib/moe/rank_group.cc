#include "moe/rank_group.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace mx {

RankGroup::RankGroup(std::unique_ptr<Mesh> mesh, const MeshOptions& options)
    : mesh_(std::move(mesh)), options_(options), peers_(options.count) {
  try {
    for (int peer = 0; peer < count(); ++peer) {
      if (peer != rank()) peers_[peer].listener = StartThread([this, peer] { Listen(peer); });
    }
  } catch (...) {
    Stop();
    throw;
  }
}

RankGroup::~RankGroup() { Stop(); }

void RankGroup::Stop() {
  End(Failure(Code::kDevice));
  for (Peer& peer : peers_) {
    if (peer.listener.joinable()) peer.listener.join();
  }
}

void RankGroup::End(const Failure& cause) noexcept {
  {
    const Lock lock(mutex_);
    if (ended_) return;
    try {
      ended_ = cause;
    } catch (const std::bad_alloc&) {
      ended_.emplace(cause.code());
    }
    round_called_ = false;
  }
  changed_.notify_all();
  mesh_->Close();
}

void RankGroup::InStep(FunctionRef<void()> part) {
  try {
    part();
  } catch (...) {
    End(Failure::FromCurrentException());
    const Lock lock(mutex_);
    ended_->Throw();
  }
}

void RankGroup::Send(int peer, const Notice& notice) {
  InStep([&] { mesh_->Notify(peer, std::as_bytes(std::span(&notice, 1))); });
}

void RankGroup::Listen(int peer) {
  try {
    while (true) {
      Notice notice;
      mesh_->Listen(peer, std::as_writable_bytes(std::span(&notice, 1)));
      {
        const Lock lock(mutex_);
        peers_[peer].last_heard = Clock::now();
        if (notice.kind >= 0 && notice.kind < kMailboxes) {
          peers_[peer].mail[notice.kind].push_back(notice.body);
        }
        if (notice.kind == kRound && !ended_) round_called_ = true;
      }
      changed_.notify_all();
      if (notice.kind == kPing) Send(peer, {kPong, {}});
    }
  } catch (...) {
    End(Failure::FromCurrentException());
  }
}

// Takes one notice from each peer.
void RankGroup::Collect(int mailbox, Wait wait, std::span<RoundHeader> incoming) {
  Lock lock(mutex_);
  Clock::time_point deadline = Clock::now() + options_.timeout;
  for (int peer = 0; peer < count(); ++peer) {
    std::deque<RoundHeader>& mail = peers_[peer].mail[mailbox];
    const auto settled = [&] { return peer == rank() || !mail.empty() || ended_; };
    if (wait == Wait::kWhileAlive) deadline = Clock::now() + options_.timeout;
    while (!changed_.wait_until(lock, std::min(deadline, Clock::now() + options_.timeout / 3),
                                settled)) {
      if (wait == Wait::kWhileAlive) {
        deadline = std::max(deadline, peers_[peer].last_heard + options_.timeout);
      }
      if (Clock::now() >= deadline) {
        Fail(Code::kDevice, "rank {} did not answer within {} ms{}", peer,
             Milliseconds(options_.timeout),
             mailbox == kRound || wait == Wait::kWhileAlive ? "" : "; every rank must set a map");
      }
      if (wait != Wait::kWhileAlive) continue;
      lock.unlock();
      Send(peer, {kPing, {}});
      lock.lock();
    }
    if (peer == rank()) continue;
    if (mail.empty()) ended_->Throw();
    incoming[peer] = mail.front();
    mail.pop_front();
  }
  round_called_ = !ended_ && std::ranges::any_of(peers_, [](const Peer& peer) {
    return !peer.mail[kRound].empty();
  });
}

bool RankGroup::AwaitCall() {
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return round_called_ || ended_; });
  return !ended_;
}

void RankGroup::OpenRound(std::span<const RoundHeader> outgoing, std::span<RoundHeader> incoming) {
  for (int peer = 0; peer < count(); ++peer) {
    if (peer != rank()) Send(peer, {kRound, outgoing[peer]});
  }
  InStep([&] { Collect(kRound, Wait::kDeadline, incoming); });
}

std::vector<int64_t> RankGroup::Vote(Topic topic, int64_t value, Wait wait) {
  std::vector<int64_t> values(count());
  InStep([&] {
    std::vector<RoundHeader> votes(count(), {.rows = value});
    for (int peer = 0; peer < count(); ++peer) {
      if (peer != rank()) Send(peer, {static_cast<int64_t>(topic), votes[peer]});
    }
    Collect(static_cast<int>(topic), wait, votes);
    std::ranges::transform(votes, values.begin(), &RoundHeader::rows);
  });
  return values;
}

void RankGroup::Linger(Topic topic) noexcept {
  try {
    Vote(topic, 0, Wait::kDeadline);
  } catch (...) {
    return;  // a rank that has closed had every vote, so all had finished what came before
  }
}

std::vector<std::string> RankGroup::Share(const std::string& own) {
  constexpr int64_t kMaxBytes = 1 << 20;
  const std::vector<int64_t> sizes = Vote(Topic::kMap, std::ssize(own), Wait::kWhileAlive);
  std::vector<std::string> texts(count(), own);
  InStep([&] {
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    const auto add = [](std::vector<Transfer>& list, int peer, std::string& text) {
      if (!text.empty()) list.push_back({peer, std::as_writable_bytes(std::span(text))});
    };
    for (int peer = 0; peer < count(); ++peer) {
      if (peer == rank()) continue;
      CheckIndex(sizes[peer], kMaxBytes, "message size");
      texts[peer].resize(sizes[peer]);
      add(sends, peer, texts[rank()]);
      add(receives, peer, texts[peer]);
    }
    mesh_->AllToAll(sends, receives);
  });
  return texts;
}

}  // namespace mx
