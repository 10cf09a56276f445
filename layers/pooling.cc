#include "kerf/layers/pooling.h"

#include "layers/builtin.h"
#include "tensor/checks.h"

namespace kerf::layers {
namespace {

class PoolingLayer : public Builtin<PoolingOptions> {
 public:
  explicit PoolingLayer(const char* class_name, Ints size = 2, const PoolingOptions& options = {})
      : Builtin(class_name, options), size_(std::move(size)) {
    set_input_spec({.ndim = spatial_rank() + 2});
  }

 private:
  void Describe(OptionList& options) override {
    DescribeSizes(options, "pool_size", size_, spatial_rank());
    if (options_.strides.empty()) options_.strides = size_;
    options("strides", options_.strides);
    if (options_.strides.empty()) options_.strides = size_;  // A file may say null.
    OptionList checks;
    DescribeSizes(checks, "strides", options_.strides, spatial_rank());
    DescribeDataFormat(options, options_.data_format);
    options("padding", options_.padding);
    RequireOneOf("padding", options_.padding, {"valid", "same"});
  }

  Tensor Call(const Tensor& x) override {
    const auto pool = class_name().starts_with("Max") ? MaxPool : AveragePool;
    return pool(x, size_, {options_.strides, options_.padding, options_.data_format});
  }

  Ints size_;
};

class GlobalPoolingLayer : public Builtin<GlobalPoolingOptions> {
 public:
  explicit GlobalPoolingLayer(const char* class_name, const GlobalPoolingOptions& options = {})
      : Builtin(class_name, options) {
    set_input_spec({.ndim = spatial_rank() + 2});
  }

 private:
  void Describe(OptionList& options) override {
    DescribeDataFormat(options, options_.data_format);
    options("keepdims", options_.keepdims);
  }

  Tensor Call(const Tensor& x) override {
    const Ints axes = SpatialAxes(options_.data_format, spatial_rank());
    const bool keepdims = options_.keepdims;
    if (class_name().starts_with("GlobalMax")) return Max(x, axes, keepdims);
    if (!x.mask() || spatial_rank() > 1) return Mean(x, axes, keepdims);
    const Tensor counted = ExpandDims(x.mask(), ChannelAxis(options_.data_format));
    return Sum(Where(counted, x, 0), axes, keepdims) / Sum(counted, axes, keepdims);
  }
};

class AdaptivePoolingLayer : public Builtin<SpatialOptions> {
 public:
  explicit AdaptivePoolingLayer(const char* class_name, Ints size = {},
                                const SpatialOptions& options = {})
      : Builtin(class_name, options), size_(std::move(size)) {
    set_input_spec({.ndim = spatial_rank() + 2});
  }

 private:
  bool takes_maximum() const { return class_name().starts_with("AdaptiveMax"); }

  void Describe(OptionList& options) override {
    DescribeSizes(options, "output_size", size_, spatial_rank());
    DescribeDataFormat(options, options_.data_format);
  }

  Tensor Call(const Tensor& x) override {
    const Ints axes = SpatialAxes(options_.data_format, spatial_rank());
    Ints window;
    for (size_t i = 0; i < axes.size(); ++i) {
      const int64_t length = x.shape(axes[i]);
      if (length > 0 && length % size_[i] == 0) window.push_back(length / size_[i]);
    }
    if (window.size() == axes.size()) {
      return (takes_maximum() ? MaxPool : AveragePool)(x, window,
                                                       {.data_format = options_.data_format});
    }
    Tensor y = x;
    for (size_t i = 0; i < axes.size(); ++i) y = PoolUnevenly(y, size_[i], axes[i]);
    return y;
  }

  // Window i runs from floor(i * length / count) to ceil((i + 1) * length / count).
  Tensor PoolUnevenly(const Tensor& x, int64_t count, int64_t axis) const {
    const int64_t length = x.shape(axis) == kNone ? count : x.shape(axis);
    const Tensor number = ExpandDims(Arange(count), 1);
    const Tensor begin = FloorDivide(number * length, count);
    const Tensor end = FloorDivide((number + 1) * length + count - 1, count);
    const Tensor positions = begin + Arange((length + count - 1) / count + 1);
    const Tensor windows = tensor::TakeClamped(x, Minimum(positions, end - 1), axis);
    if (takes_maximum()) return Max(windows, axis + 1);
    const Tensor shares = Cast(positions < end, dtype()) / (end - begin);
    return Sum(windows * Along(shares, windows, {axis, axis + 1}), axis + 1);
  }

  Ints size_;
};

const bool kRegistered =
    Register<AdaptivePoolingLayer>({"AdaptiveMaxPooling1D", "AdaptiveMaxPooling2D",
                                    "AdaptiveMaxPooling3D", "AdaptiveAveragePooling1D",
                                    "AdaptiveAveragePooling2D", "AdaptiveAveragePooling3D"}) &&
    Register<PoolingLayer>({"MaxPooling1D", "MaxPooling2D", "MaxPooling3D", "AveragePooling1D",
                            "AveragePooling2D", "AveragePooling3D"}) &&
    Register<GlobalPoolingLayer>({"GlobalMaxPooling1D", "GlobalMaxPooling2D", "GlobalMaxPooling3D",
                                  "GlobalAveragePooling1D", "GlobalAveragePooling2D",
                                  "GlobalAveragePooling3D"});

}  // namespace

Ref<Layer> MaxPooling1D(const Ints& pool_size, const PoolingOptions& options) {
  return Make<PoolingLayer>("MaxPooling1D", pool_size, options);
}

Ref<Layer> MaxPooling2D(const Ints& pool_size, const PoolingOptions& options) {
  return Make<PoolingLayer>("MaxPooling2D", pool_size, options);
}

Ref<Layer> MaxPooling3D(const Ints& pool_size, const PoolingOptions& options) {
  return Make<PoolingLayer>("MaxPooling3D", pool_size, options);
}

Ref<Layer> AveragePooling1D(const Ints& pool_size, const PoolingOptions& options) {
  return Make<PoolingLayer>("AveragePooling1D", pool_size, options);
}

Ref<Layer> AveragePooling2D(const Ints& pool_size, const PoolingOptions& options) {
  return Make<PoolingLayer>("AveragePooling2D", pool_size, options);
}

Ref<Layer> AveragePooling3D(const Ints& pool_size, const PoolingOptions& options) {
  return Make<PoolingLayer>("AveragePooling3D", pool_size, options);
}

Ref<Layer> GlobalMaxPooling1D(const GlobalPoolingOptions& options) {
  return Make<GlobalPoolingLayer>("GlobalMaxPooling1D", options);
}

Ref<Layer> GlobalMaxPooling2D(const GlobalPoolingOptions& options) {
  return Make<GlobalPoolingLayer>("GlobalMaxPooling2D", options);
}

Ref<Layer> GlobalMaxPooling3D(const GlobalPoolingOptions& options) {
  return Make<GlobalPoolingLayer>("GlobalMaxPooling3D", options);
}

Ref<Layer> GlobalAveragePooling1D(const GlobalPoolingOptions& options) {
  return Make<GlobalPoolingLayer>("GlobalAveragePooling1D", options);
}

Ref<Layer> GlobalAveragePooling2D(const GlobalPoolingOptions& options) {
  return Make<GlobalPoolingLayer>("GlobalAveragePooling2D", options);
}

Ref<Layer> GlobalAveragePooling3D(const GlobalPoolingOptions& options) {
  return Make<GlobalPoolingLayer>("GlobalAveragePooling3D", options);
}

Ref<Layer> AdaptiveMaxPooling1D(const Ints& output_size, const SpatialOptions& options) {
  return Make<AdaptivePoolingLayer>("AdaptiveMaxPooling1D", output_size, options);
}

Ref<Layer> AdaptiveMaxPooling2D(const Ints& output_size, const SpatialOptions& options) {
  return Make<AdaptivePoolingLayer>("AdaptiveMaxPooling2D", output_size, options);
}

Ref<Layer> AdaptiveMaxPooling3D(const Ints& output_size, const SpatialOptions& options) {
  return Make<AdaptivePoolingLayer>("AdaptiveMaxPooling3D", output_size, options);
}

Ref<Layer> AdaptiveAveragePooling1D(const Ints& output_size, const SpatialOptions& options) {
  return Make<AdaptivePoolingLayer>("AdaptiveAveragePooling1D", output_size, options);
}

Ref<Layer> AdaptiveAveragePooling2D(const Ints& output_size, const SpatialOptions& options) {
  return Make<AdaptivePoolingLayer>("AdaptiveAveragePooling2D", output_size, options);
}

Ref<Layer> AdaptiveAveragePooling3D(const Ints& output_size, const SpatialOptions& options) {
  return Make<AdaptivePoolingLayer>("AdaptiveAveragePooling3D", output_size, options);
}

}  // namespace kerf::layers
