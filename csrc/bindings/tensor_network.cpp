// A network from float32 tensors to float32 tensors.
#include "bindings/layers.h"

namespace facedet {
namespace {

using namespace py::literals;

// Of one image's output of one layer, which keeps every count of bytes far from overflowing.
constexpr double kMaxElements = 1e12;

// The sides of each layer's output, checked for these layers.
struct Sizes {
  std::shared_ptr<const std::vector<Layer>> layers;
  std::vector<Index> rows, columns;
};

class TensorNetwork {
 public:
  explicit TensorNetwork(std::vector<OwnedLayer> layers)
      : kernels_(active_instruction_set()),
        given_(std::move(layers)),
        layers_(std::make_shared<std::vector<Layer>>(given_.begin(), given_.end())) {
    check_wiring(given_, /*has_image=*/false);
    const int count = given_.size();
    for (int nth = 0; nth < count; ++nth) {
      require_of_layer(nth, !given_[nth].int8.scale, "has no float32 weights");
    }
    prepared_ = kernels_.prepare_tensor_network({layers_->data(), count, 0, 1, 0}, storage_);
  }

  Sizes sizes(std::vector<Index> rows, std::vector<Index> columns) const {
    check_sides(rows, &Layer::rows);
    check_sides(columns, &Layer::columns);
    for (size_t nth = 0; nth < given_.size(); ++nth) {
      require_of_layer(nth, double(rows[nth]) * columns[nth] * given_[nth].channels <= kMaxElements,
                       "is too large");
    }
    return {layers_, std::move(rows), std::move(columns)};
  }

  void run(const py::sequence& inputs, const py::sequence& outputs, const Sizes& sizes,
           int threads) {
    require(sizes.layers == layers_ && threads > 0);
    Scratch scratch;
    Image<float>* tensors = scratch.take<Image<float>>(given_.size());
    size_t inputs_read = 0, outputs_read = 0;
    Index images = 0;
    for (size_t nth = 0; nth < given_.size(); ++nth) {
      const bool is_input = given_[nth].kind == LayerKind::kInput;
      if (!is_input && !given_[nth].is_output) continue;
      tensors[nth] =
          view_of<float, 4>(py::object(is_input ? inputs[inputs_read++] : outputs[outputs_read++]));
      const Index* size = tensors[nth].size;
      if (inputs_read + outputs_read == 1) images = size[kBatch];
      require(size[kBatch] == images && size[kChannel] == given_[nth].channels &&
              size[kRow] == sizes.rows[nth] && size[kColumn] == sizes.columns[nth]);
    }
    require(inputs_read == inputs.size() && outputs_read == outputs.size());
    if (images == 0) return;
    const TensorProblem problem{prepared_, sizes.rows.data(), sizes.columns.data(), tensors, images,
                                threads};
    // The GIL keeps other threads from planning meanwhile.
    const TensorPlan* plan = kernels_.plan_tensor_network(problem, storage_, scratch);
    without_gil(kernels_.run_tensor_network, plan);
  }

 private:
  // A window may have any size, as a tap outside its input is padding.
  void check_sides(const std::vector<Index>& sides, Window Layer::* axis) const {
    require(sides.size() == given_.size());
    for (size_t nth = 0; nth < sides.size(); ++nth) {
      const Layer& layer = given_[nth];
      const Index side = sides[nth];
      const auto check = [&](bool condition) {
        require_of_layer(nth, condition, "has a size that its inputs cannot give");
      };
      check(side > 0 && side <= INT32_MAX / (layer.*axis).stride);
      if (layer.residual != kNoLayer) {
        check(layer.residual_shift ? 2 * sides[layer.residual] >= side
                                   : sides[layer.residual] == side);
      }
      if (layer.gate != kNoLayer) check(sides[layer.gate] == 1);
      for (Index i = 0; i < layer.parts.size[0]; ++i)
        check(sides[layer.parts.data[i].layer] == side);
      switch (layer.kind) {
        case LayerKind::kGlobalAveragePool:
          check(side == 1);
          break;
        case LayerKind::kUpsample:
          check(side == sides[layer.input] * (layer.*axis).stride);
          break;
        case LayerKind::kAffine:
        case LayerKind::kScaleChannels:
        case LayerKind::kPermuteChannels:
          check(side == sides[layer.input]);
          break;
        default:
          break;
      }
    }
  }

  const InstructionSet& kernels_;
  std::vector<OwnedLayer> given_;
  std::shared_ptr<const std::vector<Layer>> layers_;
  Storage storage_;
  const PreparedNetwork* prepared_;
};

}  // namespace

void bind_tensor_network(py::module_& module) {
  py::class_<Sizes>(module, "Sizes");
  py::class_<TensorNetwork>(module, "TensorNetwork")
      .def(py::init<std::vector<OwnedLayer>>(), py::kw_only(), "layers"_a)
      .def("sizes", &TensorNetwork::sizes, py::kw_only(), "rows"_a, "columns"_a)
      .def("run", &TensorNetwork::run);
}

}  // namespace facedet
