// SentencePiece's model file. The library trusts what is in one, so it is checked here first.
#pragma once

#include <string>

#include <sentencepiece_model.pb.h>

#include "base/file.h"

namespace mx {

sentencepiece::ModelProto ReadSentencePieceModel(const File& file);

// Fails on what would take the library past the end of an array or of the stack.
void CheckSentencePieceModel(const sentencepiece::ModelProto& model, const std::string& name);

}  // namespace mx
