// What the kernels that turn heads into faces are given.
#pragma once

#include "graph/problems.h"

namespace facedet {

constexpr double kSameFaceIou = 0.35;

// Cell (y, x) of a head is at (centre + x * stride, centre + y * stride) in the image.
struct HeadGeometry {
  float stride, centre;
  float unit_side;        // of a box whose logarithm is 0
  float lowest, highest;  // the heights of the faces that this head answers for
};

// A cell holds a logit, its box's centre and sides, and then any number of extra channels.
constexpr int kBoxChannels = 4, kFirstExtraChannel = 1 + kBoxChannels;

// An extra channel is taken as it is, or as a position from the box's centre, in the box's sides.
enum class Decoding { kPlain, kBoxX, kBoxY };

struct HeadLayout {
  float logit_gain, logit_shift;  // a score is sigmoid(logit_gain * logit + logit_shift)
  const Decoding* extras;
  int extra_count;
};

struct FacesProblem {
  const View<float, 3>* heads;  // contiguous [rows, columns, channels]
  const HeadGeometry* geometry;
  int head_count;
  HeadLayout layout;
  float width, height;
  double threshold;
};

// The refiner's part in a face's logit and box. A face scores at most its candidate's score over
// `candidate_share`, so a threshold says which candidates are worth refining.
struct Blend {
  float logit_share, box_share, candidate_share;
  // Its part in the extras is whole up to that height, and then falls inversely to this share.
  float small_face, least_extra_share;
};

// The candidates of one image, each with the region that the refiner saw and the cell that it gave.
struct RefiningProblem {
  const float *boxes, *scores, *extras;
  const Region* regions;
  const float* outputs;
  Index count;
  HeadLayout layout;
  Blend blend;
  float width, height;
  double threshold;
};

struct Face {
  float box[kBoxChannels], score;
  const float* extras;
};

using Faces = View<Face, 1>;

}  // namespace facedet
