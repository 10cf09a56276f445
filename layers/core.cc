#include "kerf/layers/core.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "graph/keras_values.h"
#include "kerf/layers/regularizers.h"
#include "kerf/tensor/random.h"
#include "layers/builtin.h"
#include "layers/quantization.h"
#include "tensor/checks.h"

namespace kerf::layers {
namespace {

class DenseLayer : public Builtin<DenseOptions> {
 public:
  explicit DenseLayer(const char* class_name, int64_t units = 0, const DenseOptions& options = {})
      : Builtin(class_name, options), units_(units) {
    set_input_spec({.min_ndim = 2});
    set_supports_masking(true);
  }

 private:
  void Describe(OptionList& options) override {
    options("units", units_)("use_bias", options_.use_bias);
    DescribeActivation(options, options_.activation);
    DescribeLora(options);
    KERF_WEIGHT_KIND(kernel).Describe(options);
    KERF_WEIGHT_KIND(bias).Describe(options);
    quantization_.Describe(options, *this);
    options.Require(units_ > 0, "units must be positive");
  }

  void Build(const Shape& input) override {
    const Shape shape = {input.back(), units_};
    quantized_.shape = shape;
    if (is_quantized()) {
      AddCodes("kernel", quantization_, quantized_);
    } else {
      kernel_ = AddKernel("kernel", shape, KERF_WEIGHT_KIND(kernel));
    }
    if (options_.use_bias) bias_ = AddWeight("bias", {units_}, KERF_WEIGHT_KIND(bias));
    if (is_quantized()) AddScales("kernel", quantization_, quantized_);
    AddLora(kernel_);
    set_input_spec({.min_ndim = 2, .axes = {{-1, input.back()}}});
  }

  Tensor Call(const Tensor& x) override {
    RefuseToTrainLora();
    const Tensor y = kernel_ ? Matmul(x, WithLora(kernel_)) : quantization_.Product(x, quantized_);
    return Activated(bias_ ? y + bias_ : y);
  }

  int64_t units_;
  Quantization quantization_;
  QuantizedMatrix quantized_;
  Variable kernel_, bias_;
};

class TernaryDenseLayer : public Builtin<TernaryDenseOptions> {
 public:
  explicit TernaryDenseLayer(const char* class_name, int64_t units = 0,
                             const TernaryDenseOptions& options = {})
      : Builtin(class_name, options), units_(units) {
    set_input_spec({.min_ndim = 2});
    set_supports_masking(true);
  }

 private:
  void Describe(OptionList& options) override {
    options("units", units_)("threshold", options_.threshold)("use_bias", options_.use_bias);
    DescribeActivation(options, options_.activation);
    KERF_WEIGHT_KIND(kernel).Describe(options);
    KERF_WEIGHT_KIND(bias).Describe(options);
    options.Require(units_ > 0, "units must be positive");
    options.Require(options_.threshold.value_or(0) >= 0, "threshold must not be negative");
  }

  void Build(const Shape& input) override {
    kernel_ = AddWeight("kernel", {input.back(), units_}, KERF_WEIGHT_KIND(kernel));
    if (options_.use_bias) bias_ = AddWeight("bias", {units_}, KERF_WEIGHT_KIND(bias));
    set_input_spec({.min_ndim = 2, .axes = {{-1, input.back()}}});
  }

  Tensor Call(const Tensor& x) override {
    const Tensor mean = Mean(Abs(kernel_));
    const Tensor threshold = options_.threshold ? Tensor(*options_.threshold) : 0.5 * mean;
    const Tensor rounded = Where(Abs(kernel_) > threshold, Sign(kernel_), 0);
    Tensor y = Matmul(x, kernel_ + StopGradient(rounded - kernel_));
    if (!options_.threshold) y *= mean;
    return Activated(bias_ ? y + bias_ : y);
  }

  int64_t units_;
  Variable kernel_, bias_;
};

// An EinsumDense's equation, with the letters of each part apart from any "..." before or after.
struct Equation {
  explicit Equation(const std::string& text) {
    const size_t comma = text.find(',');
    const size_t arrow = text.find("->");
    if (comma >= arrow || arrow == std::string::npos) {
      throw Error(fmt::format("The equation \"{}\" is not of the form \"ab,bc->ac\".", text));
    }
    input = text.substr(0, comma);
    kernel = text.substr(comma + 1, arrow - comma - 1);
    result = text.substr(arrow + 2);
    elides_left = input.starts_with("...");
    for (std::string* part : {&input, &result}) std::erase(*part, '.');
  }

  std::string input, kernel, result;
  bool elides_left;
};

// Scales an initializer by the kernel's true fans, which its shape alone does not tell.
Initializer WithFans(const Initializer& initializer, const Equation& equation) {
  if (!initializer.has_name()) return initializer;
  Config config = initializer.GetConfig();
  if (!config["config"].Has("input_axes") || !config["config"]["input_axes"].is_null()) {
    return initializer;
  }
  Shape inputs;
  Shape outputs;
  for (int64_t axis = 0; const char letter : equation.kernel) {
    (equation.result.find(letter) == std::string::npos ? inputs : outputs).push_back(axis++);
  }
  config.Find("config")->Set("input_axes", inputs);
  config.Find("config")->Set("output_axes", outputs);
  return Initializer(config);
}

class EinsumDenseLayer : public Builtin<EinsumDenseOptions> {
 public:
  explicit EinsumDenseLayer(const char* class_name, std::string equation = "", Shape shape = {},
                            const EinsumDenseOptions& options = {})
      : Builtin(class_name, options), equation_(std::move(equation)), shape_(std::move(shape)) {}

 private:
  void Describe(OptionList& options) override {
    std::optional<std::string> bias_axes;
    if (!options_.bias_axes.empty()) bias_axes = options_.bias_axes;
    options("equation", equation_)("bias_axes", bias_axes);
    DescribeActivation(options, options_.activation);
    DescribeLora(options);
    options_.bias_axes = bias_axes.value_or("");
    DescribeShape(options, "output_shape", shape_);
    quantization_.Describe(options, *this);
    KERF_WEIGHT_KIND(kernel).Describe(options);
    KERF_WEIGHT_KIND(bias).Describe(options);
  }

  void Build(const Shape& input) override {
    const Equation equation(equation_);
    const int64_t elided = std::ssize(input) - std::ssize(equation.input);
    // The batch axis is among the letters unless it is elided.
    const size_t skipped = equation.elides_left && elided > 0 ? 0 : 1;
    if (elided < 0 || shape_.size() + skipped != equation.result.size()) {
      throw Error(fmt::format("They do not fit the equation \"{}\" with the output_shape {}.",
                              equation_, ShapeToString(shape_)));
    }
    std::map<char, int64_t> sizes;
    for (size_t i = skipped; i < equation.result.size(); ++i) {
      sizes[equation.result[i]] = shape_[i - skipped];
    }
    for (size_t i = 0; i < equation.input.size(); ++i) {
      sizes[equation.input[i]] = input[i + (equation.elides_left ? elided : 0)];
    }
    const auto size_of = [&](char letter) {
      return sizes.contains(letter) ? sizes[letter] : kNone;
    };

    kernel_shape_.clear();
    Shape summed, kept;
    for (const char letter : equation.kernel) {
      kernel_shape_.push_back(size_of(letter));
      (equation.result.find(letter) == std::string::npos ? summed : kept)
          .push_back(size_of(letter));
    }
    if (quantization_.is_int4()) {
      int4_.shape = {ElementCount(summed), ElementCount(kept)};
      AddCodes("kernel", quantization_, int4_);
    } else {
      Initializer initializer = WithFans(options_.kernel_initializer, equation);
      kernel_ = is_quantized() ? AddInt8Weight("kernel", kernel_shape_)
                               : AddKernel("kernel", kernel_shape_,
                                           {"kernel", initializer, options_.kernel_regularizer,
                                            options_.kernel_constraint});
    }
    set_input_spec({.ndim = input.size()});

    // Broadcasts against the result from its axis `first` on, and varies along `letters`.
    const auto shape_along = [&](const std::string& letters, size_t first) {
      Shape shape;
      for (const char letter : equation.result.substr(first)) {
        shape.push_back(letters.find(letter) == std::string::npos ? 1 : size_of(letter));
      }
      if (!equation.elides_left) shape.insert(shape.end(), elided, 1);
      return shape;
    };
    if (const std::string& axes = options_.bias_axes; !axes.empty()) {
      if (axes.find_first_not_of(equation.result) != std::string::npos) {
        throw Error("bias_axes has a letter that the result lacks.");
      }
      bias_ = AddWeight("bias", shape_along(axes, equation.result.find_first_of(axes)),
                        KERF_WEIGHT_KIND(bias));
    }
    if (quantization_.is_int4()) {
      AddScales("kernel", quantization_, int4_);
    } else if (is_quantized()) {
      Shape shape = shape_along(equation.kernel, 0);
      if (equation.elides_left) shape.insert(shape.begin(), elided, 1);
      scale_ = AddScale("kernel_scale", shape);
    }
    AddLora(kernel_);
  }

  Tensor Call(const Tensor& x) override {
    RefuseToTrainLora();
    const Tensor y =
        !kernel_ ? quantization_.Product(equation_, x, Reshape(int4_.Dequantized(), kernel_shape_))
        : scale_ ? quantization_.Product(equation_, x, kernel_, scale_)
                 : Einsum(equation_, {x, WithLora(kernel_)});
    return Activated(bias_ ? y + bias_ : y);
  }

  std::string equation_;
  Shape shape_, kernel_shape_;
  Quantization quantization_;
  QuantizedMatrix int4_;
  Variable kernel_, bias_, scale_;
};

template <typename Options>
class TableLayer : public Builtin<Options> {
 public:
  explicit TableLayer(const char* class_name, int64_t input_dim = 0, int64_t output_dim = 0,
                      const Options& options = {})
      : Builtin<Options>(class_name, options), input_dim_(input_dim), output_dim_(output_dim) {
    this->set_autocast(false);
  }

 protected:
  using Builtin<Options>::options_;

  void Describe(OptionList& options) override {
    options("input_dim", input_dim_)("output_dim", output_dim_)("mask_zero", options_.mask_zero);
    KERF_WEIGHT_KIND(embeddings).Describe(options);
    this->DescribeLora(options);
    quantization_.Describe(options, *this);
    options.Ignore("input_length").IfSet("legacy_dropout", dropout_);
    options.Require(dropout_ >= 0 && dropout_ < 1, "dropout must be at least 0 and below 1");
    options.Require(input_dim_ > 0 && output_dim_ > 0, "input_dim and output_dim must be positive");
    this->set_supports_masking(options_.mask_zero);
  }

  void Build(const Shape& /*input*/) override {
    const Shape shape = {input_dim_, output_dim_};
    if (this->is_quantized()) {
      quantized_ = {.shape = shape, .summed_axis = 1};
      this->AddCodes("embeddings", quantization_, quantized_);
      this->AddScales("embeddings", quantization_, quantized_);
    } else {
      table_ = this->AddKernel("embeddings", shape, KERF_WEIGHT_KIND(embeddings));
      this->AddLora(table_);
    }
    if (dropout_ > 0) this->SeedRandomState(std::nullopt);
  }

  Tensor Call(const Tensor& ids) override {
    this->RefuseToTrainLora();
    const Tensor known = tensor::Checked(
        ids, tensor::IsWithin(ids, -input_dim_, input_dim_),
        fmt::format(
            "There is no row for the id {{}}, since input_dim is {}. Map unknown ids to one "
            "from 0 to {}, or raise input_dim.",
            input_dim_, input_dim_ - 1));
    const Tensor index = Cast(known, input_dim_ <= INT32_MAX ? DType::kInt32 : DType::kInt64);
    const Tensor place = Where(index < 0, index + input_dim_, index);
    const auto rows_of = [&](const Tensor& table) { return tensor::TakeClamped(table, place, 0); };
    Tensor rows = table_ ? rows_of(this->WithLora(table_)) : quantized_.Dequantized(rows_of);
    if (dropout_ > 0 && this->training()) {
      rows = Where(rows_of(RandomUniform({input_dim_, 1}) >= dropout_), rows / (1 - dropout_), 0);
    }
    return options_.mask_zero ? rows.WithMask(NotEqual(ids, 0)) : rows;
  }

  Tensors ComputeMask(const Tensors& /*inputs*/) override { return {}; }

  int64_t input_dim_, output_dim_;
  double dropout_ = 0;  // Keras 1's, which drops whole rows of the table for a batch.
  Quantization quantization_;
  QuantizedMatrix quantized_;
  Variable table_;
};

using EmbeddingLayer = TableLayer<EmbeddingOptions>;

class ReversibleEmbeddingLayer : public TableLayer<ReversibleEmbeddingOptions> {
 public:
  using TableLayer::TableLayer;

  std::vector<std::string> argument_names() const override { return {"reverse"}; }

 private:
  void Describe(OptionList& options) override {
    TableLayer::Describe(options);
    options("tie_weights", options_.tie_weights)("logit_soft_cap", options_.logit_soft_cap);
    options.Only("reverse_dtype", "float32");
  }

  void Build(const Shape& input) override {
    TableLayer::Build(input);
    if (options_.tie_weights) return;
    const Shape shape = {output_dim_, input_dim_};
    if (is_quantized()) {
      reverse_ = {.groups = quantized_.groups, .shape = shape, .packed_axis = 0};
      AddCodes("reverse_embeddings", quantization_, reverse_);
      AddScales("reverse_embeddings", quantization_, reverse_);
    } else {
      untied_ = AddWeight("reverse_embeddings", shape, options_.embeddings_initializer);
    }
  }

  using TableLayer::Call;
  Tensors Call(const Tensors& inputs, const Arguments& arguments) override {
    if (!arguments.values.Get("reverse", false)) return Call(inputs.leaf());
    const Tensor& x = inputs.leaf();
    const Tensor logits =
        is_quantized() ? quantization_.Product(x, options_.tie_weights ? quantized_ : reverse_)
                       : Matmul(x, untied_ ? Tensor(untied_) : Transpose(WithLora(table_)));
    const std::optional<double> cap = options_.logit_soft_cap;
    return cap ? Tanh(logits / *cap) * *cap : logits;
  }

  QuantizedMatrix reverse_;
  Variable untied_;
};

class RescalingLayer : public NamedLayer {
 public:
  explicit RescalingLayer(const char* class_name, const Tensor& scale = 1.0,
                          const Tensor& offset = 0.0, const LayerOptions& options = {})
      : NamedLayer(class_name, options),
        scale_(graph::ConstantToConfig(scale)),
        offset_(graph::ConstantToConfig(offset)) {
    set_supports_masking(true);
  }

 private:
  void Describe(OptionList& options) override {
    options("scale", scale_)("offset", offset_);
    options.Require(graph::ConstantFromConfig(scale_) && graph::ConstantFromConfig(offset_),
                    "scale and offset must be numbers or arrays");
  }

  Tensor Call(const Tensor& x) override {
    return Cast(x, dtype()) * graph::ConstantFromConfig(scale_) +
           graph::ConstantFromConfig(offset_);
  }

  Config scale_, offset_;
};

class MaskingLayer : public NamedLayer {
 public:
  explicit MaskingLayer(const char* class_name, double value = 0, const LayerOptions& options = {})
      : NamedLayer(class_name, options), value_(value) {
    set_supports_masking(true);
  }

 private:
  void Describe(OptionList& options) override { options("mask_value", value_); }

  Tensor Call(const Tensor& x) override {
    const Tensor mask = Any(NotEqual(x, value_), -1);
    return Where(ExpandDims(mask, -1), x, 0).WithMask(mask);
  }

  double value_;
};

class IdentityLayer : public NamedLayer {
 public:
  explicit IdentityLayer(const char* class_name, const LayerOptions& options = {})
      : NamedLayer(class_name, options) {
    set_supports_masking(true);
  }

 private:
  Tensors Call(const Tensors& inputs) override { return inputs; }
};

class ActivityRegularizationLayer : public NamedLayer {
 public:
  explicit ActivityRegularizationLayer(const char* class_name, double l1 = 0, double l2 = 0,
                                       const LayerOptions& options = {})
      : NamedLayer(class_name, options), l1_(l1), l2_(l2) {
    set_supports_masking(true);
  }

 private:
  void Describe(OptionList& options) override { options("l1", l1_)("l2", l2_); }

  Tensor Call(const Tensor& x) override {
    AddLoss(regularizers::L1L2(l1_, l2_)(x) / (x.size(0).Is(0) ? 1 : x.size(0)));
    return x;
  }

  double l1_, l2_;
};

const bool kRegistered =
    Register<DenseLayer>({"Dense"}) && Register<EinsumDenseLayer>({"EinsumDense"}) &&
    Register<EmbeddingLayer>({"Embedding"}) && Register<RescalingLayer>({"Rescaling"}) &&
    Register<TernaryDenseLayer>({"TernaryDense"}) &&
    Register<ReversibleEmbeddingLayer>({"ReversibleEmbedding"}) &&
    Register<MaskingLayer>({"Masking"}) && Register<IdentityLayer>({"Identity"}) &&
    Register<ActivityRegularizationLayer>({"ActivityRegularization"});

}  // namespace

Ref<Layer> Dense(int64_t units, const DenseOptions& options) {
  return Make<DenseLayer>("Dense", units, options);
}

Ref<Layer> TernaryDense(int64_t units, const TernaryDenseOptions& options) {
  return Make<TernaryDenseLayer>("TernaryDense", units, options);
}

Ref<Layer> EinsumDense(const std::string& equation, const Ints& output_shape,
                       const EinsumDenseOptions& options) {
  return Make<EinsumDenseLayer>("EinsumDense", equation, output_shape, options);
}

Ref<Layer> Embedding(int64_t input_dim, int64_t output_dim, const EmbeddingOptions& options) {
  return Make<EmbeddingLayer>("Embedding", input_dim, output_dim, options);
}

Ref<Layer> ReversibleEmbedding(int64_t input_dim, int64_t output_dim,
                               const ReversibleEmbeddingOptions& options) {
  return Make<ReversibleEmbeddingLayer>("ReversibleEmbedding", input_dim, output_dim, options);
}

Ref<Layer> Rescaling(const Tensor& scale, const Tensor& offset, const LayerOptions& options) {
  return Make<RescalingLayer>("Rescaling", scale, offset, options);
}

Ref<Layer> Masking(double mask_value, const LayerOptions& options) {
  return Make<MaskingLayer>("Masking", mask_value, options);
}

Ref<Layer> Identity(const LayerOptions& options) {
  return Make<IdentityLayer>("Identity", options);
}

Ref<Layer> ActivityRegularization(double l1, double l2, const LayerOptions& options) {
  return Make<ActivityRegularizationLayer>("ActivityRegularization", l1, l2, options);
}

}  // namespace kerf::layers
