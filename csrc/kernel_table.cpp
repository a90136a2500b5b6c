#include "kernel_table.h"

#include "dispatch.h"
#include "simd.h"

#define FACEDET_QUOTE(name) #name
#define FACEDET_NAME_OF(macro) FACEDET_QUOTE(macro)

namespace facedet::FACEDET_ISA {

template <class T>
constexpr Kernels<T> kKernels = {
    nms<T>,    soft_nms<T>,           box_iou<T>, box_iou_grad<T>, match_boxes<T>,
    conv2d<T>, conv2d_weight_grad<T>, im2col<T>,  col2im<T>,       pool2d<T>};

extern const InstructionSet kInstructionSet = {
    kKernels<float>, kKernels<double>, FACEDET_NAME_OF(FACEDET_ISA),
    sums_bytes_in,   conv2d_half,      resample,
    run_network,     find_faces};

}  // namespace facedet::FACEDET_ISA
