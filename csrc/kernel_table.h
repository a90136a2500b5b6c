// The kernels of the instruction set being compiled. The templates are for float and double.
#pragma once

#include "problems.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

// `kept` has room for min(count, max_output) indices. Returns how many were written.
template <class T>
Index nms(const NmsProblem<T>& problem, int64_t* kept);
template <class T>
Index soft_nms(const SoftNmsProblem<T>& problem, int64_t* kept, T* kept_scores);
template <class T>
void box_iou(const IouProblem<T>& problem);
// Reads the result's gradient from problem.result. The formulas are symmetric, so the gradient for
// boxes2 is this with the operands swapped.
template <class T>
void box_iou_grad(const IouProblem<T>& problem, T* grad_boxes1);
template <class T>
void match_boxes(const MatchProblem<T>& problem);
template <class T>
void conv2d(const ConvProblem<T>& problem);
template <class T>
void conv2d_weight_grad(const ConvProblem<T>& problem);
template <class T>
void im2col(const ColumnsProblem<T>& problem);
template <class T>
void col2im(const ColumnsProblem<T>& problem);
template <class T>
void pool2d(const PoolProblem<T>& problem);

void conv2d_half(const HalfConvProblem& problem);
// Writes RGBX words [rows, columns].
void resample(const Pixels& image, const Resampling& resampling, uint32_t* to, int threads);
void run_network(const NetworkProblem& problem);
// Returns the faces, best first, in memory taken from `scratch`.
View<Face, 1> find_faces(const FacesProblem& problem, Scratch& scratch);

}  // namespace facedet::FACEDET_ISA
