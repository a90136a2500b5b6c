// The layers that have no filters: pools, and those that work on each pixel by itself.
#include "conv/activation.h"
#include "graph/layers.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;

// Calls visit(image, y) for each row of the operands.
template <class Visit>
FACEDET_INLINE void for_each_row(const Operands& operands, Visit visit) {
  for (Index image = operands.images.first; image < operands.images.end(); ++image) {
    for (Index y = operands.rows.first; y < operands.rows.end(); ++y) visit(image, y);
  }
}

// to[c] = value_at(c, lanes) for each vector of [0, count).
template <class Value>
FACEDET_INLINE void fill(float* to, Index count, Value value_at) {
  Index c = 0;
  for (; c + kStep <= count; c += kStep) {
    store(to + c, value_at(c, [](const float* from) { return load(from); }));
  }
  if (const int lanes = count - c) {
    store_first(to + c, value_at(c, [=](const float* from) { return load_first(from, lanes); }),
                lanes);
  }
}

class WeightlessLayer : public PreparedLayer {
 public:
  explicit WeightlessLayer(const Layer& layer) : layer_(layer) {
    cycles_per_pixel =
        double(layer.rows.kernel * layer.columns.kernel + 2) * ceil_div(layer.channels, kStep);
  }

 protected:
  const Layer& layer_;
};

class Pool final : public WeightlessLayer {
 public:
  using WeightlessLayer::WeightlessLayer;

  void run(const Operands& operands) const override {
    Scratch scratch;
    const bool takes_max = layer_.kind == LayerKind::kMaxPool;
    pool2d<float>(
        {operands.output.view<float>(operands.images, operands.rows),
         operands.input.held<float>(operands.images),
         tap_table(scratch, layer_.rows, operands.rows.count, first_input_row(layer_, operands)),
         tap_table(scratch, layer_.columns, operands.output.width, -layer_.columns.padding),
         takes_max, 1});
    if (!takes_max) divide_sums(operands);
  }

 private:
  static View<const int32_t, 2> tap_table(Scratch& scratch, const Window& window, Index outputs,
                                          Index origin) {
    int32_t* sources = scratch.take<int32_t>(window.kernel * outputs);
    for (Index tap = 0; tap < window.kernel; ++tap) {
      for (Index i = 0; i < outputs; ++i)
        sources[tap * outputs + i] = origin + i * window.stride + tap;
    }
    return {sources, {window.kernel, outputs}, {outputs, 1}};
  }

  Index counted_taps(const Window& window, Index output, Index input_side) const {
    if (layer_.count_padding) return window.kernel;
    const Range taps = rows_under(window, {output, 1});
    return min(taps.end(), input_side) - max<Index>(taps.first, 0);
  }

  void divide_sums(const Operands& operands) const {
    for_each_row(operands, [&](Index image, Index y) {
      const Index tap_rows = counted_taps(layer_.rows, y, operands.input.height);
      float* sums = operands.output.row<float>(y, image);
      for (Index x = 0; x < operands.output.width; ++x, sums += layer_.channels) {
        const float share =
            1.0f / (tap_rows * counted_taps(layer_.columns, x, operands.input.width));
        fill(sums, layer_.channels, [&](Index c, auto read) { return read(sums + c) * share; });
      }
    });
  }
};

class GlobalAveragePool final : public WeightlessLayer {
 public:
  explicit GlobalAveragePool(const Layer& layer) : WeightlessLayer(layer) {
    slice_count = ceil_div(layer.channels, kStep);
  }

  // Each row is summed by itself first, so that rounding errors do not grow with the area.
  void run(const Operands& operands) const override {
    const Rows& input = operands.input;
    const Index first = operands.slices.first * kStep, channels = layer_.channels;
    const Index count = min(operands.slices.count * kStep, channels - first);
    for_each_row(operands, [&](Index image, Index) {
      float* means = operands.output.row<float>(0, image) + first;
      fill(means, count, [](Index, auto) { return V{}; });
      for (Index y = 0; y < input.height; ++y) {
        const float* row = input.row<float>(y, image) + first;
        fill(means, count, [&](Index c, auto read) {
          V even{}, odd{};
          Index x = 0;
          for (; x + 1 < input.width; x += 2) {
            even += read(row + x * channels + c);
            odd += read(row + (x + 1) * channels + c);
          }
          if (x < input.width) even += read(row + x * channels + c);
          return read(means + c) + (even + odd);
        });
      }
      const float area = input.height * input.width;
      fill(means, count, [&](Index c, auto read) { return read(means + c) / area; });
    });
  }
};

class Affine final : public WeightlessLayer {
 public:
  using WeightlessLayer::WeightlessLayer;

  void run(const Operands& operands) const override {
    apply_epilogue(layer_, operands, operands.input, {0, layer_.channels}, layer_.scale,
                   layer_.bias, layer_.activation);
  }
};

class ScaleChannels final : public WeightlessLayer {
 public:
  using WeightlessLayer::WeightlessLayer;

  void run(const Operands& operands) const override {
    const Index channels = layer_.channels;
    for_each_row(operands, [&](Index image, Index y) {
      const float* gate = operands.values[layer_.gate].row<float>(0, image);
      const float* from = operands.input.row<float>(y, image);
      float* to = operands.output.row<float>(y, image);
      for (Index x = 0; x < operands.output.width; ++x, from += channels, to += channels) {
        fill(to, channels, [&](Index c, auto read) { return read(from + c) * read(gate + c); });
      }
    });
  }
};

class GatherChannels final : public WeightlessLayer {
 public:
  using WeightlessLayer::WeightlessLayer;

  void run(const Operands& operands) const override {
    for_each_row(operands, [&](Index image, Index y) {
      float* to = operands.output.row<float>(y, image);
      for (Index nth = 0; nth < layer_.parts.size[0]; ++nth) {
        const auto [source, first, count] = layer_.parts.data[nth];
        const Rows& input = operands.values[source];
        copy_run<float>({to, layer_.channels, 1},
                        {input.row<float>(y, image) + first, input.channels, 1}, input.width,
                        count);
        to += count;
      }
    });
  }
};

class PermuteChannels final : public WeightlessLayer {
 public:
  using WeightlessLayer::WeightlessLayer;

  void run(const Operands& operands) const override {
    const Index channels = layer_.channels;
    const int32_t* order = layer_.order;
    for_each_row(operands, [&](Index image, Index y) {
      const float* from = operands.input.row<float>(y, image);
      float* __restrict to = operands.output.row<float>(y, image);
      for (Index x = 0; x < operands.output.width;
           ++x, from += operands.input.channels, to += channels) {
        for (Index c = 0; c < channels; ++c) to[c] = from[order[c]];
      }
    });
  }
};

class Upsample final : public WeightlessLayer {
 public:
  using WeightlessLayer::WeightlessLayer;

  void run(const Operands& operands) const override {
    const Index channels = layer_.channels, factor = layer_.columns.stride;
    for_each_row(operands, [&](Index image, Index y) {
      const float* from = operands.input.row<float>(y / layer_.rows.stride, image);
      float* to = operands.output.row<float>(y, image);
      for (Index x = 0; x < operands.input.width; ++x, from += channels) {
        for (Index copy = 0; copy < factor; ++copy, to += channels) {
          fill(to, channels, [&](Index c, auto read) { return read(from + c); });
        }
      }
    });
  }
};

}  // namespace

void apply_epilogue(const Layer& layer, const Operands& operands, const Rows& from, Range channels,
                    const float* scale, const float* bias, Activation activation) {
  const Rows* residual = layer.residual == kNoLayer ? nullptr : operands.values + layer.residual;
  const int shift = layer.residual_shift;
  const Index pitch = layer.channels, width = operands.output.width;
  with_activation<float>(activation, [&](auto activate) {
    for_each_row(operands, [&](Index image, Index y) {
      const float* values = from.row<float>(y, image) + channels.first;
      const float* added =
          residual ? residual->row<float>(y >> shift, image) + channels.first : nullptr;
      float* to = operands.output.row<float>(y, image) + channels.first;
      for (Index x = 0; x < width; ++x, values += pitch, to += pitch) {
        fill(to, channels.count, [=](Index c, auto read) {
          V value = read(values + c);
          if (scale) value *= read(scale + channels.first + c);
          if (bias) value += read(bias + channels.first + c);
          if (added) value += read(added + (x >> shift) * pitch + c);
          return activate(value);
        });
      }
    });
  });
}

const PreparedLayer* prepare_weightless(Storage& storage, const Layer& layer) {
  switch (layer.kind) {
    case LayerKind::kMaxPool:
    case LayerKind::kAveragePool:
      return storage.create<Pool>(layer);
    case LayerKind::kGlobalAveragePool:
      return storage.create<GlobalAveragePool>(layer);
    case LayerKind::kAffine:
      return storage.create<Affine>(layer);
    case LayerKind::kScaleChannels:
      return storage.create<ScaleChannels>(layer);
    case LayerKind::kGatherChannels:
      return storage.create<GatherChannels>(layer);
    case LayerKind::kPermuteChannels:
      return storage.create<PermuteChannels>(layer);
    case LayerKind::kUpsample:
      return storage.create<Upsample>(layer);
    case LayerKind::kInput:
    case LayerKind::kConv:
      break;
  }
  return nullptr;
}

}  // namespace facedet::FACEDET_ISA
