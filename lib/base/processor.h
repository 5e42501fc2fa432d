// Features of the processor that only the operating system can report.
#pragma once

namespace mx {

bool HasArmDotProduct();

}  // namespace mx
