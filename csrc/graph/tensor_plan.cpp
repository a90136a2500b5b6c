#include "graph/tensor_plan.h"

#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr Index kCacheLine = 64;
// A thread's part of a tensor is streamed if it is larger than this. A stage's bands, and its
// weights, each stay within this too, so that together they fit the L2 cache.
constexpr Index kCachedBytes = 256 << 10;
// From this many pixels, a layer spends far longer on its weights than they take to arrive.
constexpr Index kAmplePixels = 512;
constexpr Index kMostGroupBytes = 32 << 20;

// A layer is prepared when a call first needs it, as the sizes decide between two methods.
struct Forms {
  const PreparedLayer *direct, *winograd;
};

struct Network : PreparedNetwork {
  Forms* forms;
  int* last_reader;   // the layer itself, if there is none
  int* reader_count;  // an output has one more
};

Index bytes_of(const Rows& rows) { return rows.height * rows.row_bytes(); }

Index weight_bytes(const Layer& layer) {
  if (layer.kind != LayerKind::kConv) return 0;
  const Index* size = layer.weight.size;
  return layer.channels * size[kIn] * size[kTapRow] * size[kTapColumn] * sizeof(float);
}

class Planner {
 public:
  Planner(const TensorProblem& problem, Storage& storage, Scratch& scratch)
      : network_(*static_cast<const Network*>(problem.network)),
        storage_(storage),
        scratch_(scratch),
        plan_(*scratch.take_zeroed<Plan>(1)) {
    plan_.problem = problem;
  }

  const Plan* plan() {
    describe_values();
    choose_groups();
    choose_layers();
    form_stages();
    place_values();
    return &plan_;
  }

 private:
  void describe_values() {
    Rows* values = scratch_.take_zeroed<Rows>(network_.count);
    for (int nth = 0; nth < network_.count; ++nth) {
      values[nth].height = values[nth].end = plan_.problem.rows[nth];
      values[nth].width = plan_.problem.columns[nth];
      values[nth].channels = network_.layers[nth].channels;
      values[nth].element_bytes = sizeof(float);
    }
    plan_.values = values;
  }

  void choose_groups() {
    const Index images = plan_.problem.images, threads = plan_.problem.threads;
    plan_.threads_take_groups = images % threads == 0 || images >= 8 * threads;
    Index largest = 1, fewest_pixels = kAmplePixels;
    for (int nth = 0; nth < network_.count; ++nth) {
      largest = max(largest, bytes_of(plan_.values[nth]));
      if (weight_bytes(network_.layers[nth]) > 0)
        fewest_pixels = min(fewest_pixels, pixels_of(nth));
    }
    const Index share = plan_.threads_take_groups ? ceil_div(images, threads) : images;
    // An arena holds two or three of the largest tensors.
    const Index most = min(ceil_div(kAmplePixels, fewest_pixels), kMostGroupBytes / (2 * largest));
    plan_.group_images = ceil_div(share, ceil_div(share, max<Index>(most, 1)));
    for (int nth = 0; nth < network_.count; ++nth) {
      if (pixels_of(nth) >= kAmplePixels) last_wide_layer_ = nth;
    }
  }

  void choose_layers() {
    plan_.layers = scratch_.take<const PreparedLayer*>(network_.count);
    for (int nth = 0; nth < network_.count; ++nth) {
      const Layer& layer = network_.layers[nth];
      Forms& forms = network_.forms[nth];
      const Index images = nth <= last_wide_layer_ ? 1 : plan_.group_images;
      const Rows& rows = plan_.values[nth];
      const bool is_conv = layer.kind == LayerKind::kConv;
      const bool winograd =
          is_conv && prepared_winograd_pays(layer, images, rows.height, rows.width);
      const PreparedLayer*& form = winograd ? forms.winograd : forms.direct;
      if (!form && is_conv) {
        form =
            prepare_float_conv(storage_, layer, winograd ? Algorithm::kAuto : Algorithm::kDirect);
      } else if (!form) {
        form = prepare_weightless(storage_, layer);
      }
      plan_.layers[nth] = form;
    }
  }

  void form_stages() {
    Stage* stages = scratch_.take<Stage>(network_.count);
    for (int first = 0; first < network_.count;) {
      int last = first;
      Index weights = weight_bytes(network_.layers[first]);
      while (streams_into_next(last)) {
        weights += weight_bytes(network_.layers[last + 1]);
        if (weights > 2 * kCachedBytes) break;
        ++last;
      }
      stages[plan_.stage_count++] = {first, last, band_rows(first, last)};
      if (first <= last_wide_layer_) plan_.single_image_stages = plan_.stage_count;
      first = last + 1;
    }
    plan_.stages = stages;
  }

  bool streams_into_next(int nth) const {
    const int next = nth + 1;
    if (next == network_.count || network_.reader_count[nth] != 1 ||
        network_.layers[next].input != nth) {
      return false;
    }
    const Index sharers = plan_.threads_take_groups ? 1 : plan_.problem.threads;
    const Index bytes = bytes_of(plan_.values[nth]);
    // A stage ends where the tensors are narrow, and so before a layer that widens them.
    return can_stream(nth) && can_stream(next) && bytes > sharers * kCachedBytes &&
           bytes_of(plan_.values[next]) <= bytes;
  }

  bool can_stream(int nth) const {
    const LayerKind kind = network_.layers[nth].kind;
    return kind != LayerKind::kInput && kind != LayerKind::kGlobalAveragePool &&
           kind != LayerKind::kUpsample && plan_.layers[nth]->row_alignment == 1;
  }

  Index band_rows(int first, int last) const {
    Index bytes_per_row = 1, rows_per_row = 1;
    for (int nth = last - 1; nth >= first; --nth) {
      rows_per_row =
          min(rows_per_row * network_.layers[nth + 1].rows.stride, plan_.values[nth].height);
      bytes_per_row += rows_per_row * plan_.values[nth].row_bytes();
    }
    return max<Index>(kCachedBytes / bytes_per_row, 1);
  }

  // Each result takes the first gap among those that a later stage still reads.
  void place_values() {
    Index* offsets = scratch_.take_zeroed<Index>(network_.count);
    int* live = scratch_.take<int>(network_.count);  // by offset
    int live_count = 0;
    const auto end_of = [&](int nth) {
      return offsets[nth] + round_up(bytes_of(plan_.values[nth]), kCacheLine);
    };
    for (const Stage* stage = plan_.stages; stage < plan_.stages + plan_.stage_count; ++stage) {
      int kept = 0;
      for (int i = 0; i < live_count; ++i) {
        if (network_.last_reader[live[i]] >= stage->first) live[kept++] = live[i];
      }
      const int placed = stage->last;
      int position = 0;
      for (; position < kept && end_of(placed) > offsets[live[position]]; ++position) {
        offsets[placed] = end_of(live[position]);
      }
      for (int i = kept; i > position; --i) live[i] = live[i - 1];
      live[position] = placed;
      live_count = kept + 1;
      plan_.arena_bytes = max(plan_.arena_bytes, end_of(placed));
    }
    plan_.arena_bytes |= kCacheLine;  // an odd number of lines spreads the images over the cache
    plan_.offsets = offsets;
  }

  Index pixels_of(int nth) const { return plan_.values[nth].height * plan_.values[nth].width; }

  const Network& network_;
  Storage& storage_;
  Scratch& scratch_;
  Plan& plan_;
  int last_wide_layer_ = -1;
};

}  // namespace

Range rows_needed(const Layer& layer, const Rows& input, Range rows) {
  const Range under = rows_under(layer.rows, rows);
  const Index first = clamp<Index>(under.first, 0, input.height);
  return {first, clamp(under.end(), first, input.height) - first};
}

const PreparedNetwork* prepare_tensor_network(const NetworkLayers& given, Storage& storage) {
  const int count = given.count;
  const Network network{
      {given}, storage.take<Forms>(count), storage.take<int>(count), storage.take<int>(count)};
  for (int nth = 0; nth < count; ++nth) {
    const Layer& layer = given.layers[nth];
    network.forms[nth] = {};
    network.last_reader[nth] = nth;
    network.reader_count[nth] = layer.is_output;
    for_each_source(layer, [&](int source) {
      network.last_reader[source] = nth;
      ++network.reader_count[source];
    });
  }
  return storage.create<Network>(network);
}

const TensorPlan* plan_tensor_network(const TensorProblem& problem, Storage& storage,
                                      Scratch& scratch) {
  return Planner(problem, storage, scratch).plan();
}

}  // namespace facedet::FACEDET_ISA
