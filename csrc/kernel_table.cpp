#include "kernel_table.h"

#include "dispatch.h"

#define FACEDET_QUOTE(name) #name
#define FACEDET_NAME_OF(macro) FACEDET_QUOTE(macro)
#define FACEDET_ADDRESS(Result, name, parameters) name,

namespace facedet::FACEDET_ISA {

template <class T>
constexpr Kernels<T> kKernels = {FACEDET_FLOAT_KERNELS(FACEDET_ADDRESS)};

extern const InstructionSet kInstructionSet = {kKernels<float>, kKernels<double>,
                                               FACEDET_NAME_OF(FACEDET_ISA),
                                               FACEDET_OTHER_KERNELS(FACEDET_ADDRESS)};

}  // namespace facedet::FACEDET_ISA
