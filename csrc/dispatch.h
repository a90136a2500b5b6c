// Chooses among the copies of the kernels, one for each instruction set.
#pragma once

#include "kernel_list.h"

namespace facedet {

#define FACEDET_POINTER(Result, name, parameters) Result(*name) parameters;

template <class T>
struct Kernels {
  FACEDET_FLOAT_KERNELS(FACEDET_POINTER)
};

struct InstructionSet : Kernels<float>, Kernels<double> {
  const char* name;
  FACEDET_OTHER_KERNELS(FACEDET_POINTER)
};

// Those that this CPU runs, best first. The list ends with null.
const InstructionSet* const* supported_instruction_sets();

const InstructionSet& active_instruction_set();
void activate(const InstructionSet& instruction_set);

}  // namespace facedet
