#include "model/precision.h"

namespace mx {

void ChooseFormats(WeightFormat requested,
                   FunctionRef<int64_t(const MatrixSource&, WeightFormat)> bytes,
                   ModelSources& sources) {
  sources.format = sources.embedding_format = requested;
  sources.ForEachAttention([&](AttentionSources& a) { a.key_format = a.value_format = requested; });
  if (requested != WeightFormat::kQ4) return;

  // The 4-bit layout takes about 4.3 bits. What that leaves of 4.5 goes to the few small matrices
  // whose rounding hurts most, in that order.
  int64_t spare_bytes = 0;
  sources.ForEachWeight([&](const MatrixSource& source, WeightFormat format) {
    spare_bytes += source.size() * 9 / 16 - bytes(source, format);
  });
  const auto widen = [&](const MatrixSource& source, WeightFormat& format) {
    const int64_t cost = bytes(source, WeightFormat::kQ8) - bytes(source, format);
    if (!source || cost > spare_bytes) return;
    spare_bytes -= cost;
    format = WeightFormat::kQ8;
  };
  sources.ForEachAttention([&](AttentionSources& a) { widen(a.value, a.value_format); });
  if (!sources.head) widen(sources.decoder.embedding, sources.embedding_format);
  sources.ForEachAttention([&](AttentionSources& a) { widen(a.key, a.key_format); });
}

}  // namespace mx
