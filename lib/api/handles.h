// What the opaque types of mx.h hold.
#pragma once

#include <memory>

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
};

struct mx_session {
  std::shared_ptr<mx::Session> session;
  void* user_data;
};

struct mx_queue {
  mx::CompletionQueue queue;
};

struct mx_expert_map {
  mx::proto::ExpertMap map;
};

struct mx_profile {
  mx::Profile profile;
};
