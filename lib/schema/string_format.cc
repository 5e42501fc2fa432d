#include "schema/string_format.h"

#include <algorithm>
#include <chrono>

namespace mx::schema {
namespace {

constexpr std::u32string_view kDecimalDigits = U"0123456789";

// Reads the parts of a format in turn. Once the text has run out or gone wrong, it reads no more.
class FormatReader {
 public:
  explicit FormatReader(std::u32string_view text) : rest_(text) {}

  Progress Finish() const {
    return progress_ == Progress::kWhole && !rest_.empty() ? Progress::kDead : progress_;
  }

  bool Skip(std::u32string_view any_of) {
    if (progress_ != Progress::kWhole || rest_.empty()) return false;
    if (!any_of.contains(rest_[0])) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void Expect(std::u32string_view any_of) {
    if (Skip(any_of) || progress_ != Progress::kWhole) return;
    progress_ = rest_.empty() ? Progress::kPartial : Progress::kDead;
  }

  // A number with as many digits as `unit` has. Returns `min` if it could not be read.
  int Field(int unit, int min, int max) {
    int value = 0;
    for (; unit > 0; unit /= 10) {
      const std::u32string_view before = rest_;
      Expect(kDecimalDigits);
      if (progress_ != Progress::kWhole) return min;
      value += unit * static_cast<int>(before[0] - U'0');
      if (value > max || value + unit - 1 < min) progress_ = Progress::kDead;
    }
    return progress_ == Progress::kWhole ? value : min;
  }

 private:
  std::u32string_view rest_;
  Progress progress_ = Progress::kWhole;
};

// RFC 3339, less the year zero and leap seconds, which most libraries cannot hold.
void ReadDate(FormatReader& reader) {
  const std::chrono::year year(reader.Field(1000, 1, 9999));
  reader.Expect(U"-");
  const int month = reader.Field(10, 1, 12);
  reader.Expect(U"-");
  reader.Field(10, 1, static_cast<int>(unsigned{(year / month / std::chrono::last).day()}));
}

void ReadHourAndMinute(FormatReader& reader) {
  reader.Field(10, 0, 23);
  reader.Expect(U":");
  reader.Field(10, 0, 59);
}

void ReadTime(FormatReader& reader) {
  constexpr int kMaxPlaces = 9;
  ReadHourAndMinute(reader);
  reader.Expect(U":");
  reader.Field(10, 0, 59);
  if (reader.Skip(U".")) {
    reader.Expect(kDecimalDigits);
    for (int place = 1; place < kMaxPlaces; ++place) reader.Skip(kDecimalDigits);
  }
  if (reader.Skip(U"Z")) return;
  reader.Expect(U"+-");
  ReadHourAndMinute(reader);
}

void ReadDateTime(FormatReader& reader) {
  ReadDate(reader);
  reader.Expect(U"T");
  ReadTime(reader);
}

void ReadUuid(FormatReader& reader) {
  for (const char c : std::string_view("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx")) {
    reader.Expect(c == 'x' ? U"0123456789abcdefABCDEF" : U"-");
  }
}

template <void (*Read)(FormatReader&)>
Progress MatchFormat(std::u32string_view text) {
  FormatReader reader(text);
  Read(reader);
  return reader.Finish();
}

constexpr StringFormat kStringFormats[] = {{"date", 10, 10, MatchFormat<ReadDate>},
                                           {"time", 9, 24, MatchFormat<ReadTime>},
                                           {"date-time", 20, 35, MatchFormat<ReadDateTime>},
                                           {"uuid", 36, 36, MatchFormat<ReadUuid>}};

}  // namespace

std::span<const StringFormat> StringFormats() { return kStringFormats; }

}  // namespace mx::schema
