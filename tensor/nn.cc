#include "kerf/tensor/nn.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/builder.h"
#include "kerf/tensor/ops.h"
#include "tensor/logits.h"
#include "tensor/promotion.h"
#include "tensor/recorded.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using ir::Dims;
using ir::Op;
using tensor::Recorded;
using tensor::ValueOf;
using tensor::Wrap;

ir::Value FloatValue(const Tensor& x) { return ValueOf(x, tensor::FloatResultType({x})); }
Tensor Pointwise(Op op, const Tensor& x) { return Wrap(ir::Apply(op, {FloatValue(x)})); }

using Settings = tensor::OpCall::Settings;

Settings WindowParameters(const WindowOptions& options, const Ints& default_strides,
                          const Settings& more) {
  return ir::Join<Settings::value_type>(
      {{"strides", options.strides.empty() ? default_strides : options.strides},
       {"padding", options.padding},
       {"data_format", options.data_format}},
      more);
}

Settings ConvParameters(const WindowOptions& options) {
  return WindowParameters(options, 1, {{"dilation_rate", options.dilation_rate}});
}

// An image with its channels last, as the IR wants it, and Keras's options spelled out for it.
class Image {
 public:
  Image(const Tensor& x, DType dtype, const WindowOptions& options)
      : channels_first_(options.data_format == "channels_first"), same_(options.padding == "same") {
    if (!channels_first_ && options.data_format != "channels_last") {
      throw Error(fmt::format(R"(data_format is "channels_last" or "channels_first", not "{}".)",
                              options.data_format));
    }
    if (!same_ && options.padding != "valid") {
      throw Error(fmt::format(R"(padding is "valid" or "same", not "{}".)", options.padding));
    }
    if (x.rank() < 3 || x.rank() > 5) {
      throw Error(fmt::format("The shape {} is not a batch, 1 to 3 spatial axes and channels.",
                              ShapeToString(x.shape())));
    }
    value_ = ValueOf(channels_first_ ? MoveAxis(x, 1, -1) : x, dtype);
  }

  ir::Value value() const { return value_; }
  int64_t rank() const { return value_.rank() - 2; }
  Size size(int64_t axis) const { return Wrap(value_).size(axis + 1); }
  int64_t channels() const { return Wrap(value_).shape(-1); }
  bool same() const { return same_; }

  Dims PerAxis(std::string_view name, const Ints& given, const Ints& fallback = 1) const {
    const Ints& numbers = given.empty() ? fallback : given;
    if ((numbers.size() != 1 && std::ssize(numbers) != rank()) || std::ranges::min(numbers) < 1) {
      throw Error(fmt::format("{} needs one positive number, or {}, but is {}.", name, rank(),
                              ShapeToString(numbers)));
    }
    return numbers.size() == 1 ? Dims(rank(), numbers[0]) : static_cast<Dims>(numbers);
  }

  // The spatial sizes of a kernel.
  Dims SizeOf(const Tensor& kernel) const {
    if (kernel.rank() != value_.rank()) {
      throw Error(fmt::format("A kernel for {} spatial axes has rank {}, but this has shape {}.",
                              rank(), value_.rank(), ShapeToString(kernel.shape())));
    }
    return {kernel.shape().begin(), kernel.shape().end() - 2};
  }

  // "same" pads for an output of ceil(size / stride), and puts the odd element after.
  ir::Window WindowFor(const Dims& extent, const Dims& strides, const Dims& dilations) const {
    ir::Window window = {strides, dilations};
    for (int64_t axis = 0; axis < rank(); ++axis) {
      const int64_t span = (extent[axis] - 1) * (dilations.empty() ? 1 : dilations[axis]) + 1;
      // Only then does the padding depend on the size.
      const bool varies = same_ && strides[axis] > 1 && span > 1;
      // A window that is shorter than its stride may need less than none.
      const Size length = varies && span < strides[axis] ? size(axis).number() : size(axis);
      ir::Dim total = same_ ? span - 1 : 0;
      if (varies && length.dim() != kNone && !length.dim().is_unknown()) {
        const ir::Dim before_last = length.dim() - 1;
        total = total - (before_last - FloorDivide(before_last, strides[axis]) * strides[axis]);
        if (total.most() < 0) total = 0;
      }
      window.low.push_back(FloorDivide(total, 2));
      window.high.push_back(total - window.low.back());
    }
    return window;
  }

  Tensor InOwnFormat(ir::Value result) const {
    return channels_first_ ? MoveAxis(Wrap(result), -1, 1) : Wrap(result);
  }

 private:
  bool channels_first_, same_;
  ir::Value value_;
};

// `tail` is the kernel's shape after its spatial axes, as the IR groups it.
Tensor Convolve(const Image& image, const Tensor& kernel, const Dims& tail,
                const WindowOptions& options) {
  const Dims extent = image.SizeOf(kernel);
  const ir::Value weights =
      ir::Reshape(ValueOf(kernel, image.value().dtype()), ir::Join(extent, tail));
  return image.InOwnFormat(
      ir::Conv(image.value(), weights,
               image.WindowFor(extent, image.PerAxis("strides", options.strides),
                               image.PerAxis("dilation_rate", options.dilation_rate))));
}

Tensor Pool(std::string_view class_name, ir::Value (*pool)(ir::Value, Dims, ir::Window),
            const Tensor& x, const Ints& size, const WindowOptions& options) {
  if (options.dilation_rate != Ints(1)) throw Error("Pooling takes no dilation_rate.");
  return Recorded({class_name, {x}, WindowParameters(options, size, {{"pool_size", size}})}, [&] {
    const Image image(x, tensor::FloatResultType({x}), options);
    const Dims extent = image.PerAxis("pool_size", size);
    const Dims strides = image.PerAxis("strides", options.strides, extent);
    return image.InOwnFormat(pool(image.value(), extent, image.WindowFor(extent, strides, {})));
  });
}

Tensor WithLogits(const Tensor& probabilities, const Tensor& logits) {
  Tensor::Impl tagged = probabilities.impl();
  std::get<tensor::Traced>(tagged.source).logits = Wrap(ValueOf(logits, probabilities.dtype()));
  return tensor::MakeTensor(std::move(tagged));
}

}  // namespace

Tensor Relu(const Tensor& x) {
  return Recorded({"Relu", {x}},
                  [&] { return IsFloat(x.dtype()) ? Pointwise(Op::kRelu, x) : Maximum(x, 0); });
}

Tensor Relu6(const Tensor& x) {
  return Recorded({"Relu6", {x}},
                  [&] { return IsFloat(x.dtype()) ? Pointwise(Op::kRelu6, x) : Clip(x, 0, 6); });
}

Tensor LeakyRelu(const Tensor& x, double negative_slope) {
  return Recorded({"LeakyRelu", {x}, {{"negative_slope", negative_slope}}},
                  [&] { return Where(x > 0, x, negative_slope * x); });
}

Tensor Elu(const Tensor& x, double alpha) {
  return Recorded({"Elu", {x}, {{"alpha", alpha}}}, [&] {
    // The inner choice keeps the exponential, and so the gradient, finite.
    const Tensor positive = x > 0;
    return Where(positive, x, alpha * Expm1(Where(positive, 0, x)));
  });
}

Tensor Selu(const Tensor& x) {
  return Recorded({"Selu", {x}}, [&] {
    const Tensor negative = x < 0;  // Unlike Elu, it has the positive side's slope at zero.
    return 1.0507009873554805 *
           Where(negative, 1.6732632423543772 * Expm1(Where(negative, x, 0)), x);
  });
}

Tensor Celu(const Tensor& x, double alpha) {
  return Recorded({"Celu", {x}, {{"alpha", alpha}}},
                  [&] { return Maximum(x, 0.0) + alpha * Expm1(Minimum(x, 0.0) / alpha); });
}

Tensor Gelu(const Tensor& x, bool approximate) {
  return Recorded({"Gelu", {x}, {{"approximate", approximate}}},
                  [&] { return Pointwise(approximate ? Op::kGeluTanh : Op::kGelu, x); });
}

Tensor Silu(const Tensor& x) {
  return Recorded({"Silu", {x}}, [&] { return Pointwise(Op::kSilu, x); });
}

Tensor HardSilu(const Tensor& x) {
  return Recorded({"HardSilu", {x}}, [&] { return x * HardSigmoid(x); });
}

Tensor Sigmoid(const Tensor& x) {
  return Recorded({"Sigmoid", {x}}, [&] { return WithLogits(Pointwise(Op::kSigmoid, x), x); });
}

Tensor HardSigmoid(const Tensor& x) {
  return Recorded({"HardSigmoid", {x}}, [&] { return Relu6(x + 3) / 6; });
}

Tensor LogSigmoid(const Tensor& x) {
  return Recorded({"LogSigmoid", {x}}, [&] { return -Softplus(-x); });
}

Tensor Softplus(const Tensor& x) {
  return Recorded({"Softplus", {x}}, [&] {
    // One condition makes both choices, so that the gradient at zero is a half.
    const Tensor positive = x > 0;
    return Where(positive, x, 0) + Log1p(Exp(Where(positive, -x, x)));
  });
}

Tensor Softsign(const Tensor& x) {
  return Recorded({"Softsign", {x}}, [&] { return x / (Abs(x) + 1); });
}

Tensor Glu(const Tensor& x, int64_t axis) {
  return Recorded({"Glu", {x}, {{"axis", axis}}}, [&] {
    const std::vector<Tensor> halves = Split(x, 2, axis);
    return halves[0] * Sigmoid(halves[1]);
  });
}

Tensor Softmax(const Tensor& x, const Ints& axes) {
  return Recorded({"Softmax", {x}, {{"axis", axes}}}, [&] {
    const Tensor y = Wrap(ir::Softmax(FloatValue(x), tensor::ResolveAxes(axes, x.rank())));
    return axes.size() > 1 ? y : WithLogits(y, x);
  });
}

Tensor LogSoftmax(const Tensor& x, const Ints& axes) {
  return Recorded({"LogSoftmax", {x}, {{"axis", axes}}}, [&] {
    return Wrap(ir::LogSoftmax(FloatValue(x), tensor::ResolveAxes(axes, x.rank())));
  });
}

Tensor Conv(const Tensor& x, const Tensor& kernel, const WindowOptions& options) {
  return Recorded({"Conv", {x, kernel}, ConvParameters(options)}, [&] {
    const Image image(x, tensor::FloatResultType({x, kernel}), options);
    const int64_t inputs = kernel.shape(-2);
    const int64_t outputs = kernel.shape(-1);
    const int64_t groups = inputs > 0 ? image.channels() / inputs : 1;
    return Convolve(image, kernel,
                    groups > 1 ? Dims{inputs, groups, outputs / groups} : Dims{inputs, outputs},
                    options);
  });
}

Tensor DepthwiseConv(const Tensor& x, const Tensor& kernel, const WindowOptions& options) {
  return Recorded({"DepthwiseConv", {x, kernel}, ConvParameters(options)}, [&] {
    const Image image(x, tensor::FloatResultType({x, kernel}), options);
    return Convolve(image, kernel, {1, kernel.shape(-2), kernel.shape(-1)}, options);
  });
}

// It is the input gradient of the convolution that would take the result back to x's shape.
Tensor ConvTranspose(const Tensor& x, const Tensor& kernel, const WindowOptions& options,
                     const Ints& output_padding) {
  Settings parameters = ConvParameters(options);
  if (!output_padding.empty()) parameters.emplace_back("output_padding", output_padding);
  return Recorded({"ConvTranspose", {x, kernel}, parameters}, [&] {
    const Image image(x, tensor::FloatResultType({x, kernel}), options);
    const Dims extent = image.SizeOf(kernel);
    ir::Window window = {image.PerAxis("strides", options.strides),
                         image.PerAxis("dilation_rate", options.dilation_rate)};
    const Dims extra = output_padding.size() == 1 ? Dims(image.rank(), output_padding[0])
                                                  : static_cast<Dims>(output_padding);
    if (!extra.empty() && !std::ranges::equal(extra, window.strides, [](int64_t e, int64_t stride) {
          return e >= 0 && e < stride;
        })) {
      throw Error(fmt::format("output_padding {} must lie below the strides {}.",
                              ShapeToString(extra), ShapeToString(window.strides)));
    }
    Sizes shape = {x.size(0)};
    for (int64_t axis = 0; axis < image.rank(); ++axis) {
      const int64_t stride = window.strides[axis];
      const int64_t span = (extent[axis] - 1) * window.dilations[axis] + 1;
      // What the last input adds to the result, where each earlier one adds a stride.
      const int64_t last = extra.empty() ? (image.same() ? stride : std::max(span, stride))
                                         : (image.same() ? span % 2 : span) + extra[axis];
      const int64_t cropped = std::max<int64_t>(span - last, 0);
      window.low.emplace_back(image.same() ? cropped / 2 : 0);
      window.high.push_back(cropped - window.low.back());
      shape.push_back((image.size(axis) - 1) * stride + last);
    }
    shape.push_back(kernel.size(-2));
    return image.InOwnFormat(ir::ConvInputGrad(image.value(),
                                               ValueOf(kernel, image.value().dtype()),
                                               std::move(window), tensor::DimsOf(shape)));
  });
}

Tensor MaxPool(const Tensor& x, const Ints& size, const WindowOptions& options) {
  return Pool("MaxPool", ir::MaxPool, x, size, options);
}

Tensor AveragePool(const Tensor& x, const Ints& size, const WindowOptions& options) {
  return Pool("AveragePool", ir::AvgPool, x, size, options);
}

Standardized Standardize(const Tensor& x, const Ints& axes, double epsilon) {
  if (!tensor::Tracing()) {  // No op of Keras's gives all three.
    return {(x - Mean(x, axes, kKeepDims)) * Rsqrt(Var(x, axes, kKeepDims) + epsilon),
            Mean(x, axes), Var(x, axes)};
  }
  const ir::Normalized result =
      ir::Normalize(FloatValue(x), tensor::ResolveAxes(axes, x.rank()), epsilon);
  return {Wrap(result.value), Wrap(result.mean), Wrap(result.variance)};
}

Tensor Normalize(const Tensor& x, const Ints& axes, double epsilon) {
  if (IsNarrowFloat(x.dtype()))
    return Cast(Normalize(Cast(x, DType::kFloat32), axes, epsilon), x.dtype());
  return x * Rsqrt(Maximum(Sum(Square(x), axes, kKeepDims), epsilon * epsilon));
}

Tensor tensor::LogitsOf(const Tensor& probabilities) {
  const Traced* traced = As<Traced>(probabilities);
  return traced != nullptr ? traced->logits : Tensor();
}

}  // namespace kerf
