// Saved sessions. Checksums would stop almost every input, so this writes them itself: the first
// byte picks a model, the second is a count of KV pages, and the rest is the SessionState. Half of
// the choices take the rest as the file's frames instead.
#include "api/handles.h"
#include "fuzz/small_models.h"
#include "proto/frames.h"

namespace mx::fuzz {
namespace {

std::string SnapshotOf(const Model& model, std::string_view state, int pages, int64_t page_bytes) {
  proto::SnapshotHeader header;
  header.set_kind("mx session");
  header.set_version(1);
  header.set_model_fingerprint(model.fingerprint());
  header.set_weights("stored");
  header.set_kv("f16");
  header.set_state_bytes(std::ssize(state));
  std::string file;
  const auto append = [&](std::string_view bytes) { file += bytes; };
  FrameWriter frames(append);
  frames.Write(header.SerializeAsString());
  if (pages < 0) return file.append(state);
  frames.Write(state);
  for (int page = 0; page < pages; ++page) frames.Write(std::string(page_bytes, '1'));
  return file;
}

}  // namespace

MX_FUZZ_TARGET(snapshot, bytes) {
  static const SmallModels models(/*prefix_cache_bytes=*/-1);
  static const test::TempFolder folder;
  if (bytes.size() < 2) return;
  mx_model* model = models[static_cast<uint8_t>(bytes[0])];
  const int pages = (bytes[0] & 2) != 0 ? -1 : bytes[1] & 7;
  const std::string path = folder.Write(
      "session",
      SnapshotOf(*model->model, bytes.substr(2), pages, model->model->kv().layout().page_bytes));
  mx_session* session = nullptr;
  Require(Succeeds(mx_session_create(model, nullptr, &session)), "a session opens");
  if (Succeeds(mx_session_restore(session, path.c_str()))) {
    mx_token token = MX_INIT(mx_token);
    mx_session_info info = MX_INIT(mx_session_info);
    mx_buffer* reply = nullptr;
    Succeeds(mx_session_get_reply(session, &reply));
    mx_buffer_free(reply);
    Succeeds(mx_session_step(session, &token));
    Succeeds(mx_session_get_info(session, &info));
    Succeeds(mx_session_rewind(session, info.tokens - 2));
    Succeeds(mx_session_step(session, &token));
  }
  mx_session_free(session);
}

}  // namespace mx::fuzz
