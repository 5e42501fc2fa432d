// Between the structs and flags of mx.h and the engine's types.
#pragma once

#include <mx/mx.h>

#include "runtime/session.h"

namespace mx::api {

ModelOptions ToModelOptions(const mx_model_options* options);
SamplingSettings ToSampling(const mx_sampling* sampling, const Model& model);
TextOptions ToTextOptions(uint32_t flags);

mx_model_info ToInfo(const Blueprint& blueprint, int threads);
mx_token ToToken(const Token& token);

}  // namespace mx::api
