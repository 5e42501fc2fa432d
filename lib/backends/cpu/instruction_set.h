#pragma once

namespace mx::cpu {

// The instruction set that the kernels use: the best that the processor has, unless the
// environment variable MX_CPU_ISA names another. It is settled on first use.
const char* InstructionSet();

}  // namespace mx::cpu
