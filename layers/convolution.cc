#include "kerf/layers/convolution.h"

#include <fmt/format.h>

#include <algorithm>

#include "layers/builtin.h"

namespace kerf::layers {
namespace {

// activation(Convolve(x) + bias), where each kind has its own kernels and its own Convolve.
template <typename Options>
class Convolutional : public Builtin<Options> {
 public:
  explicit Convolutional(const char* class_name, int64_t filters = 0, Ints kernel_size = {},
                         const Options& options = {})
      : Builtin<Options>(class_name, options),
        filters_(filters),
        kernel_size_(std::move(kernel_size)) {
    this->set_input_spec({.ndim = this->spatial_rank() + 2});
  }

 protected:
  using Builtin<Options>::options_;

  // Returns the number of output channels.
  virtual int64_t AddKernels(int64_t channels) = 0;
  virtual void AddLastWeights() {}
  virtual Tensor Convolve(const Tensor& x, WindowOptions window) = 0;

  void DescribeWindow(OptionList& options) {
    const int rank = this->spatial_rank();
    DescribeSizes(options, "kernel_size", kernel_size_, rank);
    DescribeSizes(options, "strides", options_.strides, rank);
    DescribeSizes(options, "dilation_rate", options_.dilation_rate, rank);
    DescribeDataFormat(options, options_.data_format);
    options("padding", options_.padding)("use_bias", options_.use_bias);
    this->DescribeActivation(options, options_.activation);
    KERF_WEIGHT_KIND(bias).Describe(options);
    const std::string& padding = options_.padding;
    options.Require(padding == "valid" || padding == "same" ||
                        (padding == "causal" && this->class_name() == "Conv1D"),
                    R"(padding must be "valid" or "same", or for Conv1D "causal")");
    options.Require(
        std::ranges::max(options_.strides) == 1 || std::ranges::max(options_.dilation_rate) == 1,
        "As in Keras, strides and dilation_rate cannot both exceed 1");
  }

  void DescribeFilters(OptionList& options) {
    options("filters", filters_).Require(filters_ > 0, "filters must be positive");
  }

  Shape KernelShape(int64_t rows, int64_t columns) const {
    Shape shape = kernel_size_;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  }

  int64_t filters_;
  Ints kernel_size_;

 private:
  void Build(const Shape& input) final {
    const int64_t axis = ChannelAxis(options_.data_format);
    this->FixAxes(input, axis);
    const int64_t outputs = AddKernels(SizesAlong(input, axis)[0]);
    if (options_.use_bias) bias_ = this->AddWeight("bias", {outputs}, KERF_WEIGHT_KIND(bias));
    AddLastWeights();
  }

  Tensor Call(const Tensor& x) final {
    Tensor y = Convolve(
        x, {options_.strides, options_.padding, options_.data_format, options_.dilation_rate});
    if (bias_) y += Along(bias_, y, ChannelAxis(options_.data_format));
    return this->Activated(y);
  }

  Variable bias_;
};

class ConvLayer : public Convolutional<ConvOptions> {
 public:
  using Convolutional::Convolutional;

 private:
  void Describe(OptionList& options) override {
    DescribeFilters(options);
    DescribeWindow(options);
    options("groups", options_.groups);
    DescribeLora(options);
    KERF_WEIGHT_KIND(kernel).Describe(options);
    options.Require(options_.groups > 0 && filters_ % options_.groups == 0,
                    "groups must divide filters");
  }

  int64_t AddKernels(int64_t channels) override {
    if (channels % options_.groups != 0) {
      throw Error(
          fmt::format("{} channels do not split into {} groups.", channels, options_.groups));
    }
    kernel_ = AddKernel("kernel", KernelShape(channels / options_.groups, filters_),
                        KERF_WEIGHT_KIND(kernel));
    return filters_;
  }

  void AddLastWeights() override { AddLora(kernel_); }

  Tensor Convolve(const Tensor& x, WindowOptions window) override {
    if (window.padding != "causal") return Conv(x, WithLora(kernel_), window);
    PadWidths widths(3);
    widths[SpatialAxes(window.data_format, 1)[0]].first =
        window.dilation_rate[0] * (kernel_size_[0] - 1);
    window.padding = "valid";
    return Conv(Pad(x, widths), WithLora(kernel_), window);
  }

  Variable kernel_;
};

class ConvTransposeLayer : public Convolutional<ConvTransposeOptions> {
 public:
  using Convolutional::Convolutional;

 private:
  void Describe(OptionList& options) override {
    DescribeFilters(options);
    DescribeWindow(options);
    DescribeAxes(options, "output_padding", options_.output_padding);
    KERF_WEIGHT_KIND(kernel).Describe(options);
    options.Only("groups", 1);
  }

  int64_t AddKernels(int64_t channels) override {
    kernel_ = AddWeight("kernel", KernelShape(filters_, channels), KERF_WEIGHT_KIND(kernel));
    return filters_;
  }

  Tensor Convolve(const Tensor& x, WindowOptions window) override {
    return ConvTranspose(x, kernel_, window, options_.output_padding);
  }

  Variable kernel_;
};

// The depthwise half, which is all of one kind and the start of the other.
template <typename Options>
class DepthwiseLayer : public Convolutional<Options> {
 public:
  using Convolutional<Options>::Convolutional;

 protected:
  using Convolutional<Options>::options_;

  void Describe(OptionList& options) override {
    this->DescribeWindow(options);
    options("depth_multiplier", options_.depth_multiplier).Only("groups", 1);
    KERF_WEIGHT_KIND(depthwise).Describe(options);
    options.Require(options_.depth_multiplier > 0, "depth_multiplier must be positive");
  }

  int64_t AddKernels(int64_t channels) override {
    const bool alone = std::is_same_v<Options, DepthwiseConvOptions>;
    depthwise_ = this->AddWeight(alone ? "kernel" : "depthwise_kernel",
                                 this->KernelShape(channels, options_.depth_multiplier),
                                 KERF_WEIGHT_KIND(depthwise));
    return ElementCount({channels, options_.depth_multiplier});
  }

  Tensor Convolve(const Tensor& x, WindowOptions window) override {
    return DepthwiseConv(x, depthwise_, window);
  }

 private:
  Variable depthwise_;
};

using DepthwiseConvLayer = DepthwiseLayer<DepthwiseConvOptions>;

class SeparableConvLayer : public DepthwiseLayer<SeparableConvOptions> {
 public:
  using DepthwiseLayer::DepthwiseLayer;

 private:
  void Describe(OptionList& options) override {
    DescribeFilters(options);
    DepthwiseLayer::Describe(options);
    KERF_WEIGHT_KIND(pointwise).Describe(options);
  }

  int64_t AddKernels(int64_t channels) override {
    Shape shape(spatial_rank(), 1);
    shape.insert(shape.end(), {DepthwiseLayer::AddKernels(channels), filters_});
    pointwise_ = AddWeight("pointwise_kernel", shape, KERF_WEIGHT_KIND(pointwise));
    return filters_;
  }

  Tensor Convolve(const Tensor& x, WindowOptions window) override {
    return Conv(DepthwiseLayer::Convolve(x, window), pointwise_,
                {.data_format = window.data_format});
  }

  Variable pointwise_;
};

const bool kRegistered =
    Register<ConvLayer>({"Conv1D", "Conv2D", "Conv3D"}) &&
    Register<ConvTransposeLayer>({"Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"}) &&
    Register<DepthwiseConvLayer>({"DepthwiseConv1D", "DepthwiseConv2D"}) &&
    Register<SeparableConvLayer>({"SeparableConv1D", "SeparableConv2D"});

}  // namespace

Ref<Layer> Conv1D(int64_t filters, const Ints& kernel_size, const ConvOptions& options) {
  return Make<ConvLayer>("Conv1D", filters, kernel_size, options);
}

Ref<Layer> Conv2D(int64_t filters, const Ints& kernel_size, const ConvOptions& options) {
  return Make<ConvLayer>("Conv2D", filters, kernel_size, options);
}

Ref<Layer> Conv3D(int64_t filters, const Ints& kernel_size, const ConvOptions& options) {
  return Make<ConvLayer>("Conv3D", filters, kernel_size, options);
}

Ref<Layer> Conv1DTranspose(int64_t filters, const Ints& kernel_size,
                           const ConvTransposeOptions& options) {
  return Make<ConvTransposeLayer>("Conv1DTranspose", filters, kernel_size, options);
}

Ref<Layer> Conv2DTranspose(int64_t filters, const Ints& kernel_size,
                           const ConvTransposeOptions& options) {
  return Make<ConvTransposeLayer>("Conv2DTranspose", filters, kernel_size, options);
}

Ref<Layer> Conv3DTranspose(int64_t filters, const Ints& kernel_size,
                           const ConvTransposeOptions& options) {
  return Make<ConvTransposeLayer>("Conv3DTranspose", filters, kernel_size, options);
}

Ref<Layer> DepthwiseConv1D(const Ints& kernel_size, const DepthwiseConvOptions& options) {
  return Make<DepthwiseConvLayer>("DepthwiseConv1D", 0, kernel_size, options);
}

Ref<Layer> DepthwiseConv2D(const Ints& kernel_size, const DepthwiseConvOptions& options) {
  return Make<DepthwiseConvLayer>("DepthwiseConv2D", 0, kernel_size, options);
}

Ref<Layer> SeparableConv1D(int64_t filters, const Ints& kernel_size,
                           const SeparableConvOptions& options) {
  return Make<SeparableConvLayer>("SeparableConv1D", filters, kernel_size, options);
}

Ref<Layer> SeparableConv2D(int64_t filters, const Ints& kernel_size,
                           const SeparableConvOptions& options) {
  return Make<SeparableConvLayer>("SeparableConv2D", filters, kernel_size, options);
}

}  // namespace kerf::layers
