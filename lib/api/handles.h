// What the opaque types of mx.h hold.
#pragma once

#include <memory>

#include "base/host.h"
#include "moe/profile.h"
#include "runtime/completion_queue.h"
#include "runtime/model.h"
#include "runtime/session.h"

struct mx_tokenizer {
  std::shared_ptr<const mx::Tokenizer> tokenizer;
  // A model's vocabulary may be padded beyond its tokenizer's.
  int64_t id_count;
  std::shared_ptr<const mx::ChatFormat> chat_format;
};

struct mx_model {
  std::shared_ptr<mx::Model> model;
  mx::HomeProcess home{};
};

struct mx_session {
  ~mx_session() { session->Close(); }

  std::shared_ptr<mx::Session> session;
  void* user_data;
  mx::HomeProcess home{};
};

struct mx_queue {
  mx::CompletionQueue queue;
  mx::HomeProcess home{};
};

struct mx_expert_map {
  mx::proto::ExpertMap map;
};

struct mx_profile {
  mx::Profile profile;
};
