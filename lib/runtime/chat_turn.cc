#include "runtime/chat_turn.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace mx {
namespace {

// The order of a schema's properties is that of the output, so it is kept.
using OrderedJson = nlohmann::ordered_json;

const OrderedJson& MemberOf(const OrderedJson& object, const char* key) {
  static const OrderedJson absent;
  return object.contains(key) ? object[key] : absent;
}

std::shared_ptr<const Schema> ResponseSchema(std::string_view request_text) {
  const OrderedJson request = OrderedJson::parse(request_text);
  const OrderedJson& format = MemberOf(request, "response_format");
  const OrderedJson& type = MemberOf(format, "type");
  if (format.is_null() || type == "text") return nullptr;
  if (type == "json_object") return CompileSchema(R"({"type": "object"})", "response_format");
  if (type != "json_schema") {
    Fail(Code::kInvalidArgument,
         R"(response_format.type must be "text", "json_object" or "json_schema")");
  }
  constexpr const char* kPlace = "response_format.json_schema.schema";
  const OrderedJson& schema = MemberOf(MemberOf(format, "json_schema"), "schema");
  if (schema.is_null()) Fail(Code::kInvalidArgument, kPlace, " is missing");
  return CompileSchema(schema.dump(), kPlace);
}

}  // namespace

std::shared_ptr<const ChatFormat> ChatFormatOf(const Checkpoint& checkpoint,
                                               std::shared_ptr<const Tokenizer> tokenizer) {
  return checkpoint.folder() != nullptr
             ? ChatFormat::Open(std::move(tokenizer), *checkpoint.folder())
             : ChatFormat::OpenGguf(std::move(tokenizer), checkpoint.settings());
}

// Rendering comes first, since it refuses a request that is not JSON or is nested too deeply.
ChatTurn::ChatTurn(const ChatFormat& format, std::string_view request)
    : request(request), prompt(format.Render(request)), schema(ResponseSchema(request)) {
  if (must_call_tool()) schema = CompileSchema(prompt.call_schema, "the tools' parameters");
}

std::string WithContent(std::string_view message, std::string_view content) {
  OrderedJson changed = OrderedJson::parse(message);
  changed["content"] = content;
  return changed.dump();
}

}  // namespace mx
