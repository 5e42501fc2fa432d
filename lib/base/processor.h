// Features of the processor that Highway does not report.
#pragma once

namespace mx {

bool HasArmDotProduct();
bool HasAvxVnni();
bool IsAmd();

}  // namespace mx
