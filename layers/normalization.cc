#include "kerf/layers/normalization.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "graph/keras_values.h"
#include "graph/whole_batch.h"
#include "layers/adaptable.h"
#include "layers/builtin.h"

namespace kerf::layers {
namespace {

Ints AxesBesides(int64_t excluded, int64_t first, int64_t rank) {
  Ints axes;
  for (int64_t axis = first; axis < rank; ++axis) {
    if (axis != excluded) axes.push_back(axis);
  }
  return axes;
}

// A layer that ends by scaling by gamma and shifting by beta, along options_.axis.
template <typename Options>
class AffineLayer : public Builtin<Options> {
 public:
  explicit AffineLayer(const char* class_name, const Options& options = {})
      : Builtin<Options>(class_name, options) {
    this->set_supports_masking(true);
  }

 protected:
  using Builtin<Options>::options_;

  void Describe(OptionList& options) override {
    options("axis", options_.axis)("epsilon", options_.epsilon);
    options("center", options_.center)("scale", options_.scale);
    KERF_WEIGHT_KIND(beta).Describe(options);
    KERF_WEIGHT_KIND(gamma).Describe(options);
  }

  void Build(const Shape& input) override {
    this->FixAxes(input, options_.axis);
    const Shape shape = SizesAlong(input, options_.axis);
    if (options_.scale) gamma_ = this->AddWeight("gamma", shape, KERF_WEIGHT_KIND(gamma));
    if (options_.center) beta_ = this->AddWeight("beta", shape, KERF_WEIGHT_KIND(beta));
  }

  Tensor ScaleAndShift(Tensor x, const Tensor& scale, const Tensor& shift) const {
    if (scale) x *= Along(scale, x, options_.axis);
    return shift ? x + Along(shift, x, options_.axis) : x;
  }

  Variable gamma_, beta_;
};

class BatchNormalizationLayer : public AffineLayer<BatchNormalizationOptions> {
 public:
  using AffineLayer::AffineLayer;

 private:
  void Describe(OptionList& options) override {
    AffineLayer::Describe(options);
    options("momentum", options_.momentum);
    options("moving_mean_initializer", options_.moving_mean_initializer);
    options("moving_variance_initializer", options_.moving_variance_initializer);
    options("renorm", options_.renorm)("renorm_clipping", options_.renorm_clipping);
    options("renorm_momentum", options_.renorm_momentum)("synchronized", options_.synchronized);
    options.Ignore("fused").IfSet("legacy_fused", fused_);
    if (options_.renorm_clipping.is_null()) return;
    for (const auto& [key, bound] : options_.renorm_clipping.members()) {
      RequireOneOf("A key of renorm_clipping", key, {"rmin", "rmax", "dmax"});
    }
  }

  void Build(const Shape& input) override {
    AffineLayer::Build(input);
    const Shape shape = SizesAlong(input, options_.axis);
    mean_ = AddWeight("moving_mean", shape, options_.moving_mean_initializer, {.trainable = false});
    variance_ = AddWeight("moving_variance", shape, options_.moving_variance_initializer,
                          {.trainable = false});
    if (!options_.renorm) return;
    const Initializer root = [squared = options_.moving_variance_initializer](
                                 const Shape& size, DType type, uint64_t seed) {
      Array values = squared(size, type, seed).AsType(DType::kFloat64).Clone();
      for (double& value : values.values<double>()) value = std::sqrt(value);
      return values;
    };
    stddev_ = AddWeight("moving_stddev", shape, root, {.trainable = false});
    renorm_mean_ =
        AddWeight("renorm_mean", shape, options_.moving_mean_initializer, {.trainable = false});
    renorm_stddev_ = AddWeight("renorm_stddev", shape, root, {.trainable = false});
  }

  Tensor Call(const Tensor& x) override {
    if (!training() || !trainable()) {
      // Weights alone make the scale and the shift, so they fold into a convolution before.
      Tensor scale = Rsqrt(variance_ + options_.epsilon);
      if (gamma_) scale *= gamma_;
      return ScaleAndShift(x, scale, beta_ ? beta_ - mean_ * scale : -mean_ * scale);
    }
    const Standardized batch = StandardizeBatch(x);
    MoveTowards(mean_, batch.mean, options_.momentum);
    if (options_.renorm) return ScaleAndShift(Renormalize(batch), gamma_, beta_);
    MoveTowards(variance_, batch.variance * Unbiasing(x), options_.momentum);
    return ScaleAndShift(batch.value, gamma_, beta_);
  }

  void MoveTowards(const Variable& average, const Tensor& value, double momentum) {
    AddUpdate(average, average * momentum + value * (1 - momentum));
  }

  // Ioffe's batch renormalization, with his names r and d.
  Tensor Renormalize(const Standardized& batch) {
    constexpr double kNoBound = std::numeric_limits<double>::infinity();
    const Config& clipping = options_.renorm_clipping;
    const Tensor stddev = Sqrt(batch.variance + options_.epsilon);
    const Tensor usual = Maximum(renorm_stddev_, std::sqrt(options_.epsilon));
    const double dmax = clipping.Get("dmax", kNoBound);
    const Tensor r =
        Clip(stddev / usual, clipping.Get("rmin", 0.0), clipping.Get("rmax", kNoBound));
    const Tensor d = Clip((batch.mean - renorm_mean_) / usual, -dmax, dmax);
    MoveTowards(renorm_mean_, batch.mean, options_.renorm_momentum);
    MoveTowards(renorm_stddev_, stddev, options_.renorm_momentum);
    MoveTowards(stddev_, stddev, options_.momentum);
    AddUpdate(variance_, Relu(Square(stddev_) - options_.epsilon));
    return ScaleAndShift(batch.value, StopGradient(r), StopGradient(d));
  }

  // TensorFlow's fused kernel, which took images and volumes, gave the unbiased variance.
  Tensor Unbiasing(const Tensor& x) const {
    const int64_t axis = SortedAxes(options_.axis, x.rank())[0];
    if (!fused_ || x.rank() < 4 || x.rank() > 5 || (axis != 1 && axis != x.rank() - 1)) return 1;
    const Tensor count = CountOf(x);
    return Where(count > 1, count / (count - 1), 1);
  }

  // How many elements each channel has in the whole batch.
  Tensor CountOf(const Tensor& x) const {
    Sizes sizes = x.sizes();
    sizes.erase(sizes.begin() + SortedAxes(options_.axis, x.rank())[0]);
    const graph::WholeBatch* whole = graph::WholeBatch::Current();
    return Cast(sizes.product(), ComputedAs(x.dtype())) *
           (whole != nullptr ? whole->Multiple() : 1);
  }

  Standardized StandardizeBatch(const Tensor& x) const {
    const Ints axes = AxesBesides(SortedAxes(options_.axis, x.rank())[0], 0, x.rank());
    const graph::WholeBatch* whole = graph::WholeBatch::Current();
    if (!x.mask() && whole == nullptr) return Standardize(x, axes, options_.epsilon);
    const auto total = [&](const Tensor& y) {
      return whole != nullptr ? whole->Total(Sum(y, axes)) : Sum(y, axes);
    };
    const Tensor counted = x.mask() ? BroadcastTo(ExpandDims(x.mask(), -1), x.sizes()) : true;
    const Tensor count = x.mask() ? total(Cast(counted, x.dtype())) + kEpsilon : CountOf(x);
    const auto average = [&](const Tensor& y) { return total(Where(counted, y, 0)) / count; };
    const Tensor mean = average(x);
    const Tensor centered = x - Along(mean, x, options_.axis);
    const Tensor variance = average(Square(centered));
    return {ScaleAndShift(centered, Rsqrt(variance + options_.epsilon), {}), mean, variance};
  }

  bool fused_ = false;
  Variable mean_, variance_, stddev_, renorm_mean_, renorm_stddev_;
};

class LayerNormalizationLayer : public AffineLayer<LayerNormalizationOptions> {
 public:
  using AffineLayer::AffineLayer;

 private:
  void Describe(OptionList& options) override {
    AffineLayer::Describe(options);
    options("rms_scaling", rms_scaling_).Require(!options_.axis.empty(), "axis cannot be empty");
    options_.scale |= rms_scaling_;
    options_.center &= !rms_scaling_;
  }

  Tensor Call(const Tensor& x) override {
    const Ints& axes = options_.axis;
    return ScaleAndShift(rms_scaling_ ? x * Rsqrt(Var(x, axes, kKeepDims) + options_.epsilon)
                                      : Standardize(x, axes, options_.epsilon).value,
                         gamma_, beta_);
  }

  bool rms_scaling_ = false;  // Keras has deprecated it, so only a file can set it.
};

class GroupNormalizationLayer : public AffineLayer<GroupNormalizationOptions> {
 public:
  using AffineLayer::AffineLayer;

 private:
  void Describe(OptionList& options) override {
    AffineLayer::Describe(options);
    options("groups", options_.groups);
    options.Require(options_.groups > 0 || options_.groups == -1, "groups must be positive, or -1");
  }

  Tensor Call(const Tensor& x) override {
    const int64_t axis = SortedAxes(options_.axis, x.rank())[0];
    const int64_t channels = x.shape(axis);
    const int64_t groups = options_.groups == -1 ? channels : options_.groups;
    if (groups == 0 || channels % groups != 0) {
      throw Error(fmt::format("{} channels do not split into {} groups.", channels, groups));
    }
    Sizes grouped = x.sizes();
    grouped[axis] = channels / groups;
    grouped.insert(grouped.begin() + axis, groups);
    const Ints within = AxesBesides(axis, 1, x.rank() + 1);
    const Tensor y = Standardize(Reshape(x, grouped), within, options_.epsilon).value;
    return ScaleAndShift(Reshape(y, x.sizes()), gamma_, beta_);
  }
};

class RMSNormalizationLayer : public Builtin<RMSNormalizationOptions> {
 public:
  explicit RMSNormalizationLayer(const char* class_name,
                                 const RMSNormalizationOptions& options = {})
      : Builtin(class_name, options) {}

 private:
  void Describe(OptionList& options) override {
    options("axis", options_.axis)("epsilon", options_.epsilon);
  }

  void Build(const Shape& input) override {
    FixAxes(input, options_.axis);
    scale_ = AddWeight("scale", SizesAlong(input, options_.axis), "ones");
  }

  Tensor Call(const Tensor& x) override {
    const Tensor mean_square = Mean(Square(x), options_.axis, kKeepDims);
    return x * Rsqrt(mean_square + options_.epsilon) * Along(scale_, x, options_.axis);
  }

  Variable scale_;
};

class UnitNormalizationLayer : public NamedLayer {
 public:
  explicit UnitNormalizationLayer(const char* class_name, Ints axes = -1,
                                  const LayerOptions& options = {})
      : NamedLayer(class_name, options), axes_(std::move(axes)) {
    set_supports_masking(true);
  }

 private:
  void Describe(OptionList& options) override { DescribeAxes(options, "axis", axes_); }
  Tensor Call(const Tensor& x) override { return Normalize(x, axes_, 1e-12); }

  Ints axes_;
};

class NormalizationLayer : public Builtin<NormalizationOptions>, public Adaptable {
 public:
  explicit NormalizationLayer(const char* class_name, const NormalizationOptions& options = {})
      : Builtin(class_name, options) {
    set_supports_masking(true);
  }

  bool can_adapt() const override { return !options_.mean; }

  void BeginAdapt() override {
    if (options_.mean) throw Error("It was given its mean and variance.");
    moments_.assign(ElementCount(mean_.shape()), {});
  }

  // Welford's update, one element at a time.
  void AdaptTo(const Array& batch) override {
    if (SizesAlong(batch.shape(), options_.axis) != mean_.shape()) {
      throw Error(fmt::format("Its statistics have shape {}, which a batch of shape {} lacks.",
                              ShapeToString(mean_.shape()), ShapeToString(batch.shape())));
    }
    const Ints axes = SortedAxes(options_.axis, batch.rank());
    Ints strides;
    for (const int64_t axis : axes) {
      strides.push_back(ElementCount({batch.shape().begin() + axis + 1, batch.shape().end()}));
    }
    for (int64_t position = 0; const double x : batch.ToVector<double>()) {
      int64_t slot = 0;
      for (size_t i = 0; i < axes.size(); ++i) {
        const int64_t size = batch.shape()[axes[i]];
        slot = slot * size + position / strides[i] % size;
      }
      ++position;
      Moments& moments = moments_[slot];
      const double gap = x - moments.mean;
      moments.mean += gap / ++moments.count;
      moments.squares += gap * (x - moments.mean);
    }
  }

  void EndAdapt() override {
    std::vector<double> means;
    std::vector<double> variances;
    for (const Moments& moments : std::exchange(moments_, {})) {
      if (moments.count == 0) throw Error("There were no samples.");
      means.push_back(moments.mean);
      variances.push_back(moments.squares / moments.count);
    }
    mean_.Assign(Array(mean_.shape(), means));
    variance_.Assign(Array(mean_.shape(), variances));
  }

 private:
  void Describe(OptionList& options) override {
    options("axis", options_.axis)("invert", options_.invert);
    for (const auto& [key, statistic] :
         {std::pair("mean", &options_.mean), {"variance", &options_.variance}}) {
      Config config = *statistic ? graph::ConstantToLists(*statistic) : Config();
      options(key, config);
      *statistic = graph::ConstantFromConfig(config);
    }
    options.Require(!options_.mean == !options_.variance,
                    "It takes both mean and variance, or neither");
    options.Require(!options_.mean || options_.mean.shape() == options_.variance.shape(),
                    "mean and variance must have the same shape");
  }

  void Build(const Shape& input) override {
    FixAxes(input, options_.axis);
    if (options_.mean) return;
    const Shape shape = SizesAlong(input, options_.axis);
    mean_ = AddWeight("mean", shape, "zeros", {.trainable = false});
    variance_ = AddWeight("variance", shape, "ones", {.trainable = false});
    AddWeight("count", {}, "zeros", {.dtype = DType::kInt64, .trainable = false});
  }

  Tensor Call(const Tensor& x) override {
    const auto spread = [&](const Tensor& given, const Tensor& weight) {
      Shape shape;
      for (const int64_t axis : SortedAxes(options_.axis, x.rank())) shape.push_back(x.shape(axis));
      const Tensor statistic = given ? Cast(given, dtype()) : weight;
      const bool whole = ElementCount(statistic.shape()) == ElementCount(shape);
      return Along(whole ? Reshape(statistic, shape) : BroadcastTo(statistic, shape), x,
                   options_.axis);
    };
    const Tensor mean = spread(options_.mean, mean_);
    const Tensor deviation = Maximum(Sqrt(spread(options_.variance, variance_)), kEpsilon);
    return options_.invert ? x * deviation + mean : (x - mean) * (1 / deviation);
  }

  struct Moments {
    double count = 0, mean = 0, squares = 0;
  };

  Variable mean_, variance_;
  std::vector<Moments> moments_;  // While it adapts.
};

const bool kRegistered = Register<BatchNormalizationLayer>({"BatchNormalization"}) &&
                         Register<LayerNormalizationLayer>({"LayerNormalization"}) &&
                         Register<GroupNormalizationLayer>({"GroupNormalization"}) &&
                         Register<RMSNormalizationLayer>({"RMSNormalization"}) &&
                         Register<NormalizationLayer>({"Normalization"}) &&
                         Register<UnitNormalizationLayer>({"UnitNormalization"});

}  // namespace

Ref<Layer> BatchNormalization(const BatchNormalizationOptions& options) {
  return Make<BatchNormalizationLayer>("BatchNormalization", options);
}

Ref<Layer> LayerNormalization(const LayerNormalizationOptions& options) {
  return Make<LayerNormalizationLayer>("LayerNormalization", options);
}

Ref<Layer> GroupNormalization(const GroupNormalizationOptions& options) {
  return Make<GroupNormalizationLayer>("GroupNormalization", options);
}

Ref<Layer> RMSNormalization(const RMSNormalizationOptions& options) {
  return Make<RMSNormalizationLayer>("RMSNormalization", options);
}

Ref<Layer> Normalization(const NormalizationOptions& options) {
  return Make<NormalizationLayer>("Normalization", options);
}

Ref<Layer> UnitNormalization(const Ints& axis, const LayerOptions& options) {
  return Make<UnitNormalizationLayer>("UnitNormalization", axis, options);
}

}  // namespace kerf::layers
