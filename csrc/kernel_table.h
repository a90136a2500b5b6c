// Declares the kernels of the instruction set being compiled.
#pragma once

#include "kernel_list.h"

namespace facedet::FACEDET_ISA {

#define FACEDET_DECLARE(Result, name, parameters) Result name parameters;
#define FACEDET_DECLARE_TEMPLATE(Result, name, parameters) \
  template <class T>                                       \
  Result name parameters;

FACEDET_FLOAT_KERNELS(FACEDET_DECLARE_TEMPLATE)
FACEDET_OTHER_KERNELS(FACEDET_DECLARE)

}  // namespace facedet::FACEDET_ISA
