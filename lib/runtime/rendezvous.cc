#include "runtime/rendezvous.h"

#include <cstring>
#include <format>
#include <random>

#include "base/error.h"

namespace mx {
namespace {

constexpr int64_t kMaxCardBytes = 1 << 16;
constexpr std::chrono::milliseconds kPollInterval{5};

// A killed run may have left its files, so a card also lists the random number that its writer has
// seen on each rank's card. One that has the reader's own number was written in this run.
struct Card {
  std::vector<uint64_t> numbers;
  std::string text;

  std::string Bytes() const {
    return std::format(
        "{}{}{}", static_cast<char>(numbers.size()),
        std::string_view(reinterpret_cast<const char*>(numbers.data()), 8 * numbers.size()), text);
  }

  // With all zeros if it is missing, or is for another count of ranks.
  static Card Read(const Path& path, size_t count) {
    Card card = {std::vector<uint64_t>(count), {}};
    std::string bytes;
    try {
      bytes = ReadFile(path, kMaxCardBytes);
    } catch (const Error& error) {
      if (error.code() != Code::kNotFound) throw;
    }
    if (bytes.size() <= 8 * count || bytes[0] != static_cast<char>(count)) return card;
    std::memcpy(card.numbers.data(), &bytes[1], 8 * count);
    card.text = bytes.substr(1 + 8 * count);
    return card;
  }
};

}  // namespace

Rendezvous::~Rendezvous() {
  std::error_code ignored;
  std::filesystem::remove(own_file_, ignored);
  if (options_.owns_rendezvous) std::filesystem::remove(options_.rendezvous, ignored);  // if empty
}

// Each rank that leaves an earlier meeting may remove the folder just after it has been made.
void Rendezvous::Publish(const std::string& bytes) const {
  for (int attempt = 1;; ++attempt) {
    try {
      std::error_code error;
      std::filesystem::create_directories(options_.rendezvous, error);
      if (!IsFolder(options_.rendezvous)) {
        Fail(Code::kIo, "cannot make the folder {}: {}", options_.rendezvous.string(),
             error.message());
      }
      return WriteFileAtomically(own_file_, bytes);
    } catch (const Error&) {
      if (attempt == options_.count) throw;
    }
  }
}

Path Rendezvous::FileOf(int rank) const {
  return Within(options_.rendezvous, std::format("mx-rank-{}", rank));
}

std::vector<std::string> Rendezvous::Share(const std::string& own) const {
  const Clock::time_point deadline = Clock::now() + options_.timeout;
  std::random_device random;
  Card mine = {std::vector<uint64_t>(options_.count), own};
  mine.numbers[options_.rank] = std::uniform_int_distribution<uint64_t>(1)(random);
  std::vector<std::string> texts(options_.count, own);
  std::vector<bool> met(options_.count);
  met[options_.rank] = true;
  std::string written = mine.Bytes();
  for (Publish(written);; std::this_thread::sleep_for(kPollInterval)) {
    std::vector<int> missing;
    for (int peer = 0; peer < options_.count; ++peer) {
      if (met[peer]) continue;
      const Card card = Card::Read(FileOf(peer), options_.count);
      mine.numbers[peer] = card.numbers[peer];
      met[peer] = card.numbers[options_.rank] == mine.numbers[options_.rank];
      texts[peer] = card.text;
      if (!met[peer]) missing.push_back(peer);
    }
    if (written != mine.Bytes()) Publish(written = mine.Bytes());
    if (missing.empty()) return texts;
    if (Clock::now() < deadline) continue;
    Fail(Code::kDevice, "rank {} of {} did not join within {} ms, in {}", JoinNames(missing),
         options_.count, Milliseconds(options_.timeout), options_.rendezvous.string());
  }
}

}  // namespace mx
