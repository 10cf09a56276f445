#include "layers/quantization.h"

#include <fmt/format.h>

#include "formats/keras/upgrade/serialized.h"
#include "graph/keras_values.h"
#include "kerf/tensor/ops.h"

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

void Quantization::Describe(OptionList& options) {
  options.IfSet("quantization_config", config_);
  if (config_.is_null()) return;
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

// The products are of whole numbers, so floats add them up exactly as far as 2^24.
Tensor Quantization::Product(const std::string& equation, const Tensor& x,
                             const Int8Kernel& kernel) const {
  const Tensor values = Cast(kernel.values, kernel.scale.dtype());
  if (!rounds_inputs_) return Einsum(equation, {x, values}) / kernel.scale;

  const Contraction contraction(equation, x.rank());
  if (contraction.axes.empty()) throw Error("An int8 equation must sum over an axis of its input.");
  const Tensor scale = StopGradient(high_ / (Max(Abs(x), contraction.axes, kKeepDims) + epsilon_));
  const Tensor rounded = StopGradient(Clip(Round(x * scale), low_, high_));
  // The second term is zero, and carries the gradient.
  const Tensor product = Einsum(equation, {rounded + (x - StopGradient(x)) * scale, values});

  // Ones on the result's other axes put the scale's own in their places.
  std::string others;
  for (const char letter : contraction.result) {
    if (letter != '.' && contraction.kept.find(letter) == std::string::npos) others += letter;
  }
  const Tensor spread =
      Einsum(fmt::format("{},{}->{}", contraction.kept, others, contraction.result),
             {Squeeze(scale, contraction.axes), Ones(Shape(others.size(), 1), scale.dtype())});
  return product / (spread * kernel.scale);
}

}  // namespace kerf::layers
