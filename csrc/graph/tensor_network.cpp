// Runs a network on a batch of float32 tensors, as tensor_plan.h lays it out.
#include "graph/tensor_plan.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// The share of the time that threads are busy, when `parts` of them divide `count` equal pieces.
double evenness(Index count, Index parts) { return double(count) / round_up(count, parts); }

// Some images of the batch, on their way through the network.
class Group {
 public:
  Group(Scratch& scratch, const Plan& plan, Range images, int threads)
      : plan_(plan),
        layers_(plan.problem.network->layers),
        count_(plan.problem.network->count),
        images_(images),
        threads_(threads),
        values_(scratch.take<Rows>(count_)) {
    char* arenas = scratch.take<char>(images.count * plan.arena_bytes);
    for (int nth = 0; nth < count_; ++nth) {
      values_[nth] = plan.values[nth];
      values_[nth].data = arenas + plan.offsets[nth];
      values_[nth].image_bytes = plan.arena_bytes;
    }
  }

  void run() const {
    for (Index image = 0; image < images_.count; ++image) {
      for (int i = 0; i < plan_.single_image_stages; ++i) run_stage(plan_.stages[i], {image, 1});
    }
    for (int i = plan_.single_image_stages; i < plan_.stage_count; ++i) {
      run_stage(plan_.stages[i], {0, images_.count});
    }
  }

 private:
  void run_stage(const Stage& stage, Range images) const {
    const Layer& layer = layers_[stage.last];
    if (layer.kind == LayerKind::kInput) {
      exchange(stage.last, images,
               [](Image<float> held, Image<float> tensor) { copy_image(held, tensor); });
      return;
    }
    share_stage(stage, images);
    if (layer.is_output) {
      exchange(stage.last, images,
               [](Image<float> held, Image<float> tensor) { copy_image(tensor, held); });
    }
  }

  // Calls copy(held, tensor) with matching parts of a layer's output and of the caller's tensor.
  template <class Copy>
  void exchange(int nth, Range images, Copy copy) const {
    const Rows& held = values_[nth];
    const Image<float> tensor =
        slice(plan_.problem.tensors[nth], kBatch, images_.first + images.first, images.count);
    const double cycles = images.count * held.height * held.row_bytes() / 8.0;
    parallel_for(threads_worth(threads_, cycles), held.height, [&](Index begin, Index end) {
      copy(held.view<float>(images, {begin, end - begin}), slice(tensor, kRow, begin, end - begin));
    });
  }

  void share_stage(const Stage& stage, Range images) const {
    const PreparedLayer& last = *plan_.layers[stage.last];
    const Index height = values_[stage.last].height;
    const int threads = threads_worth(threads_, images.count * cycles_of(stage));
    const Index bands = ceil_div(height, last.row_alignment);
    const Index slice_parts =
        splits_channels(stage, images, threads) ? min<Index>(threads, last.slice_count) : 1;
    const Index sharers = threads / slice_parts;
    const Index image_parts =
        images.count % sharers == 0 || bands < sharers ? min(sharers, images.count) : 1;
    const Index row_parts = min(sharers / image_parts, bands);
    parallel_tasks(threads, slice_parts * image_parts * row_parts, [&](Index task) {
      const Range some_bands = part_of(bands, row_parts, task % row_parts);
      const Index top = some_bands.first * last.row_alignment;
      const Range rows{top, min(some_bands.count * last.row_alignment, height - top)};
      Range some_images = part_of(images.count, image_parts, task / row_parts % image_parts);
      some_images.first += images.first;
      if (stage.first == stage.last) {
        const Range slices = part_of(last.slice_count, slice_parts, task / row_parts / image_parts);
        return run_layer(stage.last, values_, some_images, rows, slices);
      }
      for (Index image = some_images.first; image < some_images.end(); ++image) {
        stream(stage, image, rows);
      }
    });
  }

  double cycles_of(const Stage& stage) const {
    // A layer waits for its weights as long as it would work on this many more pixels.
    constexpr Index kFetchPixels = 16;
    double cycles = 0;
    for (int nth = stage.first; nth <= stage.last; ++nth) {
      const Layer& layer = layers_[nth];
      const Rows& rows = values_[layer.kind == LayerKind::kGlobalAveragePool ? layer.input : nth];
      cycles += (rows.height * rows.width + kFetchPixels) * plan_.layers[nth]->cycles_per_pixel;
    }
    return cycles;
  }

  // Threads share whichever is smaller, the input or the weights, and split the other.
  bool splits_channels(const Stage& stage, Range images, int threads) const {
    const PreparedLayer& prepared = *plan_.layers[stage.last];
    if (stage.first != stage.last || prepared.slice_count == 1) return false;
    const Layer& layer = layers_[stage.last];
    const Rows& output = values_[stage.last];
    const Index taps = layer.rows.kernel * layer.columns.kernel * prepared.row_alignment;
    const bool many_weights =
        layer.weight.size[kOut] * taps >= images.count * output.height * output.width;
    const Index bands = ceil_div(output.height, prepared.row_alignment);
    const double by_rows = images.count % threads == 0 ? 1 : evenness(bands, threads);
    constexpr double kLocalityWorth = 0.15;
    return evenness(prepared.slice_count, threads) +
               (many_weights ? kLocalityWorth : -kLocalityWorth) >
           by_rows;
  }

  void run_layer(int nth, const Rows* values, Range images, Range rows, Range slices) const {
    const int input = layers_[nth].input == kNoLayer ? nth : layers_[nth].input;
    plan_.layers[nth]->run({values, values[nth], values[input], images, rows, slices});
  }

  // Computes `rows` of the stage's last layer. Each layer before it holds only a band at a time.
  void stream(const Stage& stage, Index image, Range rows) const {
    Scratch scratch;
    Rows* values = scratch.take<Rows>(stage.last + 1);
    __builtin_memcpy(values, values_, (stage.last + 1) * sizeof(Rows));
    Index most_rows = min(stage.band_rows, rows.count);
    for (int nth = stage.last - 1; nth >= stage.first; --nth) {
      most_rows = min(rows_under(layers_[nth + 1].rows, {0, most_rows}).count, values[nth].height);
      values[nth].data = scratch.take<char>(most_rows * values[nth].row_bytes());
      values[nth].top = values[nth].end = values[nth].image_bytes = 0;
    }
    const Index bands = ceil_div(rows.count, stage.band_rows);
    for (Index band = 0; band < bands; ++band) {
      const Range part = part_of(rows.count, bands, band);
      produce(stage, stage.last, values, image, {rows.first + part.first, part.count});
    }
  }

  // Computes `rows` of a layer, after those rows of its input that are not held yet.
  void produce(const Stage& stage, int nth, Rows* values, Index image, Range rows) const {
    if (nth > stage.first) {
      Rows& input = values[nth - 1];
      const Range needed = rows_needed(layers_[nth], input, rows);
      const Index first_new = max(input.end, needed.first);
      input.drop_rows_before(min(needed.first, input.end));
      input.top = needed.first;
      input.end = needed.end();
      if (first_new < input.end)
        produce(stage, nth - 1, values, image, {first_new, input.end - first_new});
    }
    run_layer(nth, values, {image, 1}, rows, {0, plan_.layers[nth]->slice_count});
  }

  const Plan& plan_;
  const Layer* layers_;
  int count_;
  Range images_;
  int threads_;
  Rows* values_;
};

}  // namespace

void run_tensor_network(const TensorPlan* given) {
  const Plan& plan = *static_cast<const Plan*>(given);
  const Index images = plan.problem.images, threads = plan.problem.threads;
  const int outer_threads = plan.threads_take_groups ? threads : 1;
  const Index groups = min(round_up(ceil_div(images, plan.group_images), outer_threads), images);
  parallel_tasks(outer_threads, groups, [&](Index nth) {
    Scratch scratch;
    Group(scratch, plan, part_of(images, groups, nth), threads / outer_threads).run();
  });
}

}  // namespace facedet::FACEDET_ISA
