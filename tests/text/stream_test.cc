#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "support/checkpoints.h"
#include "text/stop_strings.h"
#include "text/text_stream.h"
#include "text/utf8.h"

namespace mx {
namespace {

const Tokenizer& Tiny() {
  static const auto tokenizer = [] {
    const test::TempFolder folder;
    return Tokenizer::Open(File(folder.Write("tokenizer.json", test::TinyTokenizer().dump())));
  }();
  return *tokenizer;
}

std::string Repaired(std::string bytes) {
  std::string text;
  DrainUtf8(bytes, text, /*flush=*/true);
  return text;
}

// The examples of "U+FFFD Substitution of Maximal Subparts" in the Unicode Standard.
TEST(Utf8, IllFormedRunsBecomeOneReplacementEach) {
  EXPECT_EQ(Repaired("\xC0\xAF\xE0\x80\xBF\xF0\x81\x82\x41"), "��������A");
  EXPECT_EQ(Repaired("\xED\xA0\x80\xED\xBF\xBF\xED\xAF\x41"), "��������A");
  EXPECT_EQ(Repaired("\xF4\x91\x92\x93\xFF\x41\x80\xBF\x42"), "�����A��B");
  EXPECT_EQ(Repaired("\xE1\x80\xE2\xF0\x91\x92\xF1\xBF\x41"), "����A");
}

RC_GTEST_PROP(TextStream, AnyBytesStreamAsValidPiecesOfTheWhole, ()) {
  const auto bytes = *rc::gen::container<std::string>(
      rc::gen::elementOf(std::string("a\x80\x9F\xA0\xBF\xC2\xE0\xE2\xED\xF0\xF4\xFF")));
  TextStream stream(Tiny());
  std::string joined;
  for (const char byte : bytes) {
    std::string piece;
    stream.Push(test::kFirstByte + static_cast<uint8_t>(byte), piece);
    CheckUtf8(piece, "a piece");
    joined += piece;
  }
  stream.Flush(joined);
  RC_ASSERT(joined == Repaired(bytes));
}

RC_GTEST_PROP(Tokenizer, TextSurvivesARoundTrip, ()) {
  std::string text;
  for (const std::string& part :
       *rc::gen::container<std::vector<std::string>>(rc::gen::element<std::string>(
           " ", "the", "a", "\n", "é", "🦙", "<s>", "漢", "<0x41>"))) {
    text += part;
  }
  RC_ASSERT(Decode(Tiny(), Tiny().Encode(text, {})) == text);
}

RC_GTEST_PROP(StopStrings, ShowExactlyWhatPrecedesTheStop, ()) {
  const auto word = rc::gen::container<std::string>(rc::gen::element('a', 'b'));
  const std::string stop = *rc::gen::resize(5, rc::gen::nonEmpty(word));
  const auto pieces = *rc::gen::container<std::vector<std::string>>(rc::gen::resize(3, word));
  StopStrings filter({stop});
  std::string whole;
  std::string shown;
  bool stopped = false;
  for (std::string piece : pieces) {
    whole += piece;
    if (stopped) continue;
    stopped = filter.Filter(piece);
    shown += piece;
  }
  filter.Flush(shown);
  RC_ASSERT(shown == whole.substr(0, whole.find(stop)));
}

}  // namespace
}  // namespace mx
