#include "bindings/conv.h"

#include <algorithm>

namespace facedet {
namespace {

// From (stride, origin, dilation, table or None).
Axis axis_of(const py::tuple& given, Index taps, Index outputs) {
  Axis axis{given[0].cast<Index>(), given[1].cast<Index>(), given[2].cast<Index>(), nullptr};
  require(axis.stride > 0 && axis.dilation != 0);
  if (!given[3].is_none()) {
    const auto table = contiguous_view_of<const int32_t, 2>(given[3]);
    require(table.size[0] == taps && table.size[1] == outputs && axis.dilation > 0);
    axis.table = table.data;
  }
  return axis;
}

// [groups, outputs, inputs, KH, KW], or torch's [all outputs, inputs, KH, KW].
template <class T>
View<T, 5> grouped_weight(py::handle weight, Index channels) {
  if (!holds<T>(weight, 4)) return view_of<T, 5>(weight);
  const auto view = view_of<T, 4>(weight);
  require(view.size[1] > 0 && channels >= view.size[1]);
  return by_group(view, channels / view.size[1]);
}

template <class T>
ConvProblem<T> conv_problem(const Image<T>& output, const Image<T>& input, py::handle weight,
                            const py::tuple& rows, const py::tuple& columns, int threads) {
  ConvProblem<T> problem{};
  problem.output = output;
  problem.input = input;
  problem.weight = grouped_weight<T>(weight, problem.input.size[kChannel]);
  const Index *size = problem.weight.size, *out = problem.output.size, *in = problem.input.size;
  require(has_elements(problem.output) && has_elements(problem.weight) &&
          in[kBatch] == out[kBatch] && in[kChannel] == size[kGroup] * size[kIn] &&
          out[kChannel] == size[kGroup] * size[kOut]);
  problem.rows = axis_of(rows, size[kTapRow], out[kRow]);
  problem.columns = axis_of(columns, size[kTapColumn], out[kColumn]);
  require(!problem.rows.table == !problem.columns.table &&
          (!problem.rows.table || has_adjacent_channels(problem.input)));
  problem.threads = threads;
  return problem;
}

template <class T>
void set_epilogue(ConvProblem<T>& problem, py::handle bias, int activation, int algorithm) {
  if (!bias.is_none()) {
    const auto view = contiguous_view_of<const T, 1>(bias);
    require(view.size[0] == problem.output.size[kChannel]);
    problem.bias = view.data;
  }
  problem.activation = Activation(activation);
  problem.algorithm = Algorithm(algorithm);
}

template <class T>
ConvProblem<T> forward_problem(py::handle out, py::handle input, py::handle weight, py::handle bias,
                               const py::tuple& rows, const py::tuple& columns, int activation,
                               int algorithm, int threads) {
  ConvProblem<T> problem =
      conv_problem<T>(view_of<T, 4>(out), view_of<T, 4>(input), weight, rows, columns, threads);
  set_epilogue(problem, bias, activation, algorithm);
  return problem;
}

void conv2d(py::handle out, py::handle input, py::handle weight, py::handle bias,
            const py::tuple& rows, const py::tuple& columns, int activation, int algorithm,
            int threads) {
  with_kernels_for(input, 4, [&](auto zero, const auto& kernels) {
    without_gil(kernels.conv2d,
                forward_problem<decltype(zero)>(out, input, weight, bias, rows, columns, activation,
                                                algorithm, threads));
  });
}

// Each try_ function returns false where the caller must use a general kernel instead.
bool try_conv2d_bfloat16(py::handle out, py::handle input, py::handle weight, py::handle bias,
                         const py::tuple& rows, const py::tuple& columns, int activation,
                         int algorithm, int threads) {
  return holds<Bfloat16>(input, 4) &&
         without_gil(active_instruction_set().conv2d_bfloat16,
                     forward_problem<Bfloat16>(out, input, weight, bias, rows, columns, activation,
                                               algorithm, threads));
}

// `out` and `input` are viewed as int16. The weight and the bias are float32.
void conv2d_half(py::handle out, py::handle input, py::handle weight, py::handle bias,
                 const py::tuple& rows, const py::tuple& columns, int activation, int algorithm,
                 int threads, bool is_bfloat) {
  HalfConvProblem problem{view_of<int16_t, 4>(out), view_of<int16_t, 4>(input), is_bfloat, {}};
  problem.rest = conv_problem(sized_as(problem.output), sized_as(problem.input), weight, rows,
                              columns, threads);
  require(!problem.rest.rows.table);
  set_epilogue(problem.rest, bias, activation, algorithm);
  without_gil(active_instruction_set().conv2d_half, problem);
}

template <class T>
ConvProblem<T> weight_grad_problem(py::handle out, py::handle input, py::handle grad_output,
                                   const py::tuple& rows, const py::tuple& columns, int algorithm,
                                   int threads) {
  ConvProblem<T> problem = conv_problem<T>(view_of<T, 4>(grad_output), view_of<T, 4>(input), out,
                                           rows, columns, threads);
  problem.algorithm = Algorithm(algorithm);
  View<T, 5> inputs_last = problem.weight;
  std::rotate(inputs_last.size + kIn, inputs_last.size + kTapRow, inputs_last.size + 5);
  std::rotate(inputs_last.stride + kIn, inputs_last.stride + kTapRow, inputs_last.stride + 5);
  require((is_contiguous(problem.weight) || is_contiguous(inputs_last)) && !problem.rows.table &&
          problem.rows.dilation > 0 && problem.columns.dilation > 0);
  return problem;
}

void conv2d_weight_grad(py::handle out, py::handle input, py::handle grad_output,
                        const py::tuple& rows, const py::tuple& columns, int algorithm,
                        int threads) {
  with_kernels_for(input, 4, [&](auto zero, const auto& kernels) {
    without_gil(kernels.conv2d_weight_grad,
                weight_grad_problem<decltype(zero)>(out, input, grad_output, rows, columns,
                                                    algorithm, threads));
  });
}

bool try_conv2d_weight_grad_bfloat16(py::handle out, py::handle input, py::handle grad_output,
                                     const py::tuple& rows, const py::tuple& columns, int algorithm,
                                     int threads) {
  return without_gil(
      active_instruction_set().conv2d_weight_grad_bfloat16,
      weight_grad_problem<Bfloat16>(out, input, grad_output, rows, columns, algorithm, threads));
}

template <class T>
ConvProblem<T> input_grad_problem(py::handle out, py::handle grad_output, py::handle weight,
                                  const py::tuple& rows, const py::tuple& columns, int threads) {
  const ConvProblem<T> problem = conv_problem<T>(view_of<T, 4>(grad_output), view_of<T, 4>(out),
                                                 weight, rows, columns, threads);
  require(has_elements(problem.input) && !problem.rows.table && problem.rows.dilation > 0 &&
          problem.columns.dilation > 0);
  return problem;
}

bool try_depthwise_input_grad(py::handle out, py::handle grad_output, py::handle weight,
                              const py::tuple& rows, const py::tuple& columns, int threads) {
  const auto run = [&](auto zero, auto kernel) {
    using T = decltype(zero);
    return without_gil(kernel,
                       input_grad_problem<T>(out, grad_output, weight, rows, columns, threads));
  };
  const InstructionSet& kernels = active_instruction_set();
  if (holds<float>(out, 4)) return run(float{}, kernels.depthwise_input_grad);
  return holds<Bfloat16>(out, 4) && run(Bfloat16{}, kernels.depthwise_input_grad_bfloat16);
}

bool try_stem_input_grad(py::handle out, py::handle grad_output, py::handle weight,
                         const py::tuple& rows, const py::tuple& columns, int threads) {
  const auto run = [&](auto zero, auto kernel) {
    using T = decltype(zero);
    return without_gil(kernel,
                       input_grad_problem<T>(out, grad_output, weight, rows, columns, threads));
  };
  if (holds<Bfloat16>(out, 4)) {
    return run(Bfloat16{}, active_instruction_set().stem_input_grad_bfloat16);
  }
  return with_kernels_for(
      out, 4, [&](auto zero, const auto& kernels) { return run(zero, kernels.stem_input_grad); });
}

template <class T>
ColumnsProblem<T> columns_problem(py::handle patches, py::handle image, const py::tuple& rows,
                                  const py::tuple& columns, int threads) {
  const auto view = contiguous_view_of<T, 6>(patches);
  const ColumnsProblem<T> problem{view, view_of<T, 4>(image), axis_of(rows, 0, 0),
                                  axis_of(columns, 0, 0), threads};
  require(has_elements(view) && view.size[0] == problem.image.size[kBatch] &&
          view.size[1] == problem.image.size[kChannel]);
  return problem;
}

void im2col(py::handle out, py::handle input, const py::tuple& rows, const py::tuple& columns,
            int threads) {
  with_float_type_of(input, 4, [&](auto zero) {
    run_im2col(columns_problem<decltype(zero)>(out, input, rows, columns, threads));
  });
}

void col2im(py::handle out, py::handle patches, const py::tuple& rows, const py::tuple& columns,
            int threads) {
  with_float_type_of(out, 4, [&](auto zero) {
    run_col2im(columns_problem<decltype(zero)>(patches, out, rows, columns, threads));
  });
}

void pool2d(py::handle out, py::handle input, py::handle row_table, py::handle column_table,
            bool take_max, int threads) {
  with_kernels_for(input, 4, [&](auto zero, const auto& kernels) {
    using T = decltype(zero);
    const PoolProblem<T> problem{view_of<T, 4>(out),
                                 view_of<T, 4>(input),
                                 contiguous_view_of<const int32_t, 2>(row_table),
                                 contiguous_view_of<const int32_t, 2>(column_table),
                                 take_max,
                                 threads};
    const Index *size = problem.output.size, *in = problem.input.size;
    require(has_adjacent_channels(problem.output) && has_adjacent_channels(problem.input) &&
            size[kBatch] == in[kBatch] && size[kChannel] == in[kChannel] &&
            size[kRow] == problem.row_table.size[1] &&
            size[kColumn] == problem.column_table.size[1]);
    without_gil(kernels.pool2d, problem);
  });
}

}  // namespace

void bind_conv(py::module_& module) {
  module.def("conv2d", conv2d);
  module.def("conv2d_half", conv2d_half);
  module.def("conv2d_weight_grad", conv2d_weight_grad);
  module.def("try_conv2d_bfloat16", try_conv2d_bfloat16);
  module.def("try_conv2d_weight_grad_bfloat16", try_conv2d_weight_grad_bfloat16);
  module.def("try_depthwise_input_grad", try_depthwise_input_grad);
  module.def("try_stem_input_grad", try_stem_input_grad);
  module.def("im2col", im2col);
  module.def("col2im", col2im);
  module.def("pool2d", pool2d);
}

}  // namespace facedet
