#include "layers/quantization.h"

#include <fmt/format.h>

#include <charconv>

#include "formats/keras/upgrade/serialized.h"
#include "graph/keras_values.h"
#include "graph/layer_state.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/ops.h"
#include "tensor/bit_fields.h"
#include "tensor/checks.h"

namespace kerf::layers {
namespace {

// The axes of the first operand that `equation` sums over, and the subscripts of the others.
struct Contraction {
  Contraction(const std::string& equation, int rank)
      : kept(equation.substr(0, equation.find(','))),
        result(equation.substr(equation.find("->") + 2)) {
    const std::string input = kept;
    const size_t elision = input.find("...");
    for (size_t i = 0; i < input.size(); ++i) {
      if (input[i] == '.' || result.find(input[i]) != std::string::npos) continue;
      const auto position = static_cast<int64_t>(i);
      axes.push_back(i < elision ? position : rank - std::ssize(input) + position);
      std::erase(kept, input[i]);
    }
  }

  std::string kept, result;
  Ints axes;
};

}  // namespace

Tensor QuantizedMatrix::Dequantized() const {
  return Dequantized([](const Tensor& all) { return all; });
}

Tensor QuantizedMatrix::Dequantized(const std::function<Tensor(const Tensor&)>& rows_of) const {
  Tensor values = rows_of(codes);
  if (is_packed) {
    const int64_t axis = packed_axis - 2;
    values = SwapAxes(
        tensor::BitFields(SwapAxes(values, axis, -1), 4, shape[packed_axis], /*are_signed=*/true),
        axis, -1);
  }
  values = Cast(values, scale.dtype());
  if (!zero) return values / ExpandDims(rows_of(scale), summed_axis - 2);
  const auto spread = [&](const Tensor& table) {
    return tensor::TakeClamped(rows_of(table), Cast(groups, DType::kInt32),
                               values.rank() - 2 + summed_axis);
  };
  return (values - spread(zero)) * spread(scale);
}

Shape Quantization::CodesShape(const QuantizedMatrix& matrix) const {
  Shape shape = matrix.shape;
  if (is_int4_) shape[matrix.packed_axis] = (shape[matrix.packed_axis] + 1) / 2;
  return shape;
}

Shape Quantization::ScaleShape(const QuantizedMatrix& matrix) const {
  Shape shape = matrix.shape;
  if (!has_groups()) return {shape[1 - matrix.summed_axis]};
  shape[matrix.summed_axis] = (shape[matrix.summed_axis] - 1) / block_ + 1;
  return shape;
}

void Quantization::Describe(OptionList& options, const Layer& layer) {
  const std::string& policy = graph::LayerState::Of(layer).policy;
  is_int4_ = policy.starts_with("int4");
  rounds_inputs_ = !is_int4_;
  if (constexpr std::string_view kGrouped = "int4/"; policy.starts_with(kGrouped))
    std::from_chars(policy.data() + kGrouped.size(), policy.data() + policy.size(), block_);
  options.IfSet("quantization_config", config_);
  if (config_.is_null()) return;
  if (const Config& block = config_["config"]["block_size"]; is_int4_)
    block_ = block.is_null() ? 0 : block.As<int64_t>();
  const Config& quantizer = config_["config"]["activation_quantizer"];
  rounds_inputs_ = !quantizer.is_null();
  if (!rounds_inputs_) return;
  options.Require(quantizer["class_name"] == "AbsMaxQuantizer" && !formats::IsAuthors(quantizer),
                  "Kerf implements no activation_quantizer but Keras's AbsMaxQuantizer");
  Config range = Config::List{low_, high_};
  OptionList own(&quantizer["config"], nullptr);
  own("value_range", range)("epsilon", epsilon_).Only("output_dtype", "int8");
  own.Ignore("axis").RefuseOthers();  // The layer decides it.
  low_ = graph::Untupled(range)[size_t{0}].As<double>();
  high_ = graph::Untupled(range)[1].As<double>();
}

Tensor Quantization::Product(const std::string& equation, const Tensor& x, const Tensor& kernel,
                             const Tensor& kernel_scale) const {
  const Tensor values = Cast(kernel, x.dtype());
  if (!rounds_inputs_) return Einsum(equation, {x, values}) / kernel_scale;

  const Contraction contraction(equation, x.rank());
  if (contraction.axes.empty()) throw Error("An int8 equation must sum over an axis of its input.");
  const Tensor scale = StopGradient(high_ / (Max(Abs(x), contraction.axes, kKeepDims) + epsilon_));
  const Tensor codes = Cast(Clip(Round(x * scale), low_, high_), DType::kInt8);
  const Tensor rounded =
      CustomGradient(Cast(codes, x.dtype()), {x}, [&](const Tensor& dy) { return dy * scale; });
  const Tensor product = Einsum(equation, {rounded, values});

  // Ones on the result's other axes put the scale's own in their places.
  std::string others;
  for (const char letter : contraction.result) {
    if (letter != '.' && contraction.kept.find(letter) == std::string::npos) others += letter;
  }
  const Tensor spread =
      Einsum(fmt::format("{},{}->{}", contraction.kept, others, contraction.result),
             {Squeeze(scale, contraction.axes), Ones(Shape(others.size(), 1), scale.dtype())});
  return product / (spread * kernel_scale);
}

Tensor Quantization::Product(const Tensor& x, const QuantizedMatrix& matrix) const {
  const char* equation = matrix.summed_axis == 0 ? "...a,ab->...b" : "...a,ba->...b";
  return matrix.is_packed ? Product(equation, x, matrix.Dequantized())
                          : Product(equation, x, matrix.codes, matrix.scale);
}

}  // namespace kerf::layers
