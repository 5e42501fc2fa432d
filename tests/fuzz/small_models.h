// Loaded models, for the targets that use one.
#pragma once

#include <array>

#include <mx/mx.h>

#include "fuzz/target.h"
#include "support/checkpoints.h"

namespace mx::fuzz {

// A Mixtral with a sliding window, and a Switch Transformer.
class SmallModels {
 public:
  explicit SmallModels(int64_t prefix_cache_bytes) {
    test::TinyMixtral({{"num_hidden_layers", 1},
                       {"hidden_size", 16},
                       {"intermediate_size", 16},
                       {"num_attention_heads", 2},
                       {"head_dim", 8},
                       {"num_local_experts", 4},
                       {"sliding_window", 70},
                       {"eos_token_id", test::kEos}})
        .Save(folders_[0]);
    test::TinySwitch({{"num_layers", 2}, {"d_model", 16}, {"d_ff", 16}, {"num_heads", 1}})
        .Save(folders_[1]);
    mx_model_options options = MX_INIT(mx_model_options);
    options.threads = 1;
    options.context_length = 260;
    options.max_batch_tokens = 48;
    options.devices = "cpu:0,disk=1M";
    options.prefix_cache_bytes = prefix_cache_bytes;
    options.chat_template =
        "{{ tools }}<tool_call>{% for m in messages %}{{ m.content }}{% endfor %}";
    for (size_t i = 0; i < models_.size(); ++i) {
      Require(Succeeds(mx_model_load(folders_[i].path().c_str(), &options, &models_[i])),
              "it loads");
    }
  }
  SmallModels(const SmallModels&) = delete;
  SmallModels& operator=(const SmallModels&) = delete;
  ~SmallModels() {
    for (mx_model* model : models_) mx_model_free(model);
  }

  mx_model* operator[](size_t choice) const { return models_[choice % models_.size()]; }

 private:
  std::array<test::TempFolder, 2> folders_;
  std::array<mx_model*, 2> models_{};
};

}  // namespace mx::fuzz
