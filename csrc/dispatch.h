// Chooses among the copies of the kernels, one for each instruction set.
#pragma once

#include "problems.h"
#include "scratch.h"

namespace facedet {

template <class T>
struct Kernels {
  Index (*nms)(const NmsProblem<T>&, int64_t* kept);
  Index (*soft_nms)(const SoftNmsProblem<T>&, int64_t* kept, T* kept_scores);
  void (*box_iou)(const IouProblem<T>&);
  void (*box_iou_grad)(const IouProblem<T>&, T* grad_boxes1);
  void (*match_boxes)(const MatchProblem<T>&);
  void (*conv2d)(const ConvProblem<T>&);
  void (*conv2d_weight_grad)(const ConvProblem<T>&);
  void (*im2col)(const ColumnsProblem<T>&);
  void (*col2im)(const ColumnsProblem<T>&);
  void (*pool2d)(const PoolProblem<T>&);
};

struct InstructionSet : Kernels<float>, Kernels<double> {
  const char* name;
  bool (*sums_bytes_in)(int bits);
  void (*conv2d_half)(const HalfConvProblem&);
  void (*resample)(const Pixels&, const Resampling&, uint32_t* to, int threads);
  void (*run_network)(const NetworkProblem&);
  View<Face, 1> (*find_faces)(const FacesProblem&, Scratch&);
};

// Those that this CPU runs, best first. The list ends with null.
const InstructionSet* const* supported_instruction_sets();

const InstructionSet& active_instruction_set();
void activate(const InstructionSet& instruction_set);

}  // namespace facedet
