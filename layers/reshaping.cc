#include "kerf/layers/reshaping.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/limits.h"
#include "layers/builtin.h"
#include "tensor/resample.h"

namespace kerf::layers {
namespace {

Sizes SampleSizes(const Tensor& x) {
  const Sizes all = x.sizes();
  return {all.begin() + 1, all.end()};
}

class FlattenLayer : public Builtin<SpatialOptions> {
 public:
  explicit FlattenLayer(const char* class_name, const SpatialOptions& options = {})
      : Builtin(class_name, options) {
    set_input_spec({.min_ndim = 1});
  }

 private:
  void Describe(OptionList& options) override { DescribeDataFormat(options, options_.data_format); }

  Tensor Call(const Tensor& x) override {
    const bool move = ChannelsFirst(options_.data_format) && x.rank() > 1;
    return kerf::Reshape(move ? MoveAxis(x, 1, -1) : x, {x.size(0), SampleSizes(x).product()});
  }
};

class ReshapeLayer : public NamedLayer {
 public:
  explicit ReshapeLayer(const char* class_name, Shape target = {}, const LayerOptions& options = {})
      : NamedLayer(class_name, options), target_(std::move(target)) {
    set_input_spec({.min_ndim = 1});
  }

 private:
  void Describe(OptionList& options) override {
    options("target_shape", target_);
    options.Require(std::ranges::count_if(target_, [](int64_t size) { return size < 0; }) <= 1,
                    "Only one size of target_shape can be -1");
  }

  // Reshaping a sample alone finds a misfit while the batch size is still unknown.
  Tensor Call(const Tensor& x) override {
    Sizes shape = kerf::Reshape(Zeros(SampleSizes(x)), target_).sizes();
    shape.insert(shape.begin(), x.size(0));
    return kerf::Reshape(x, shape);
  }

  Shape target_;
};

class PermuteLayer : public NamedLayer {
 public:
  explicit PermuteLayer(const char* class_name, Ints dims = {}, const LayerOptions& options = {})
      : NamedLayer(class_name, options), dims_(std::move(dims)) {}

 private:
  void Describe(OptionList& options) override {
    options("dims", dims_);
    options.Require(std::ranges::is_permutation(
                        dims_, SpatialAxes("channels_last", static_cast<int>(dims_.size()))),
                    "dims must hold each number from 1 to its length");
    set_input_spec({.ndim = dims_.size() + 1});
  }

  Tensor Call(const Tensor& x) override {
    Ints axes = dims_;
    axes.insert(axes.begin(), 0);
    return Transpose(x, axes);
  }

  Ints dims_;
};

class RepeatVectorLayer : public NamedLayer {
 public:
  explicit RepeatVectorLayer(const char* class_name, int64_t n = 0,
                             const LayerOptions& options = {})
      : NamedLayer(class_name, options), n_(n) {
    set_input_spec({.ndim = 2});
  }

 private:
  void Describe(OptionList& options) override {
    options("n", n_).Require(n_ > 0, "n must be positive");
  }
  Tensor Call(const Tensor& x) override { return Repeat(ExpandDims(x, 1), n_, 1); }

  int64_t n_;
};

// Zero padding and cropping, which differ only in the sign of their margins.
class MarginLayer : public Builtin<SpatialOptions> {
 public:
  explicit MarginLayer(const char* class_name, const Margins& margins = 1,
                       const SpatialOptions& options = {})
      : Builtin(class_name, options), margins_(margins.config) {
    set_input_spec({.ndim = spatial_rank() + 2});
  }

 private:
  bool pads() const { return class_name().starts_with("Zero"); }

  // Before and after, for each spatial axis.
  std::vector<Shape> Sides() const {
    const size_t rank = spatial_rank();
    Config::List axes =
        margins_.is_list() && rank > 1 ? margins_.items() : Config::List(rank, margins_);
    std::vector<Shape> sides;
    for (const Config& axis : axes) {
      sides.push_back(axis.is_list() ? axis.As<Shape>() : Shape(2, axis.As<int64_t>()));
      if (axes.size() != rank || sides.back().size() != 2 || std::ranges::min(sides.back()) < 0) {
        throw Error(
            fmt::format("{} is not margins, none negative, for {} axes.", margins_.ToJson(), rank));
      }
      limits::CheckedSize(pads() ? "padding" : "cropping", std::ranges::max(sides.back()));
    }
    return sides;
  }

  void Describe(OptionList& options) override {
    margins_ = spatial_rank() == 1 ? Config(Sides().at(0)) : Config(Sides());
    options(pads() ? "padding" : "cropping", margins_);
    options.Require(!Sides().empty(), "There are no margins");
    if (class_name() != "Cropping1D") DescribeDataFormat(options, options_.data_format);
    options.Require(class_name() != "Cropping1D" || options_.data_format == "channels_last",
                    "As in Keras, it has no data_format");
  }

  Tensor Call(const Tensor& x) override {
    PadWidths widths(x.rank());
    std::vector<Index> kept(x.rank(), kAll);
    const Ints axes = SpatialAxes(options_.data_format, spatial_rank());
    for (size_t i = 0; const Shape& sides : Sides()) {
      const int64_t axis = axes[i++];
      const int64_t size = pads() || x.size(axis).is_free() ? kNone : x.shape(axis);
      widths[axis] = {sides[0], sides[1]};
      if (x.size(axis).is_free())
        kept[axis] = Range{sides[0], sides[1] > 0 ? std::optional(-sides[1]) : std::nullopt};
      if (size == kNone) continue;
      if (sides[0] + sides[1] >= size)
        throw Error(fmt::format("Nothing would be left of the axis {}.", axis));
      kept[axis] = Range{sides[0], size - sides[1]};
    }
    return pads() ? Pad(x, widths) : GetItem(x, kept);
  }

  Config margins_;
};

class UpSamplingLayer : public Builtin<UpSamplingOptions> {
 public:
  explicit UpSamplingLayer(const char* class_name, Ints size = 2,
                           const UpSamplingOptions& options = {})
      : Builtin(class_name, options), size_(std::move(size)) {
    set_input_spec({.ndim = spatial_rank() + 2});
  }

 private:
  void Describe(OptionList& options) override {
    const int rank = spatial_rank();
    OptionList checks;
    if (rank == 1) DescribeAxes(options, "size", size_);
    DescribeSizes(rank == 1 ? checks : options, "size", size_, rank);
    if (rank > 1) DescribeDataFormat(options, options_.data_format);
    if (rank == 2) options("interpolation", options_.interpolation);
    options.Require(rank > 1 || options_.data_format == "channels_last",
                    "As in Keras, it has no data_format");
    options.Require(rank == 2 || options_.interpolation == "nearest",
                    "As in Keras, it has no interpolation");
    tensor::CheckInterpolation(options_.interpolation);
  }

  Tensor Call(const Tensor& x) override {
    const Ints axes = SpatialAxes(options_.data_format, spatial_rank());
    Tensor repeated = x;
    for (size_t i = 0; i < axes.size(); ++i) repeated = Repeat(repeated, size_[i], axes[i]);
    if (options_.interpolation == "nearest") return repeated;
    return tensor::Resize(
        x, {repeated.size(axes[0]), repeated.size(axes[1])},
        {.interpolation = options_.interpolation, .data_format = options_.data_format});
  }

  Ints size_;
};

const bool kRegistered =
    Register<FlattenLayer>({"Flatten"}) && Register<ReshapeLayer>({"Reshape"}) &&
    Register<PermuteLayer>({"Permute"}) && Register<RepeatVectorLayer>({"RepeatVector"}) &&
    Register<MarginLayer>({"ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D", "Cropping1D",
                           "Cropping2D", "Cropping3D"}) &&
    Register<UpSamplingLayer>({"UpSampling1D", "UpSampling2D", "UpSampling3D"});

}  // namespace

Margins::Margins(int64_t every_side) : config(every_side) {}

Margins::Margins(std::initializer_list<int64_t> amounts)
    : config(amounts.size() == 1 ? Config(*amounts.begin()) : Config(Shape(amounts))) {}

Margins::Margins(std::initializer_list<std::pair<int64_t, int64_t>> sides) {
  for (const auto& [before, after] : sides) config.Append(Shape{before, after});
  if (sides.size() == 1) config = Config(config.items()[0]);
}

Ref<Layer> Flatten(const SpatialOptions& options) { return Make<FlattenLayer>("Flatten", options); }

Ref<Layer> Reshape(const Shape& target_shape, const LayerOptions& options) {
  return Make<ReshapeLayer>("Reshape", target_shape, options);
}

Ref<Layer> Permute(const Ints& dims, const LayerOptions& options) {
  return Make<PermuteLayer>("Permute", dims, options);
}

Ref<Layer> RepeatVector(int64_t n, const LayerOptions& options) {
  return Make<RepeatVectorLayer>("RepeatVector", n, options);
}

Ref<Layer> ZeroPadding1D(const Margins& padding, const SpatialOptions& options) {
  return Make<MarginLayer>("ZeroPadding1D", padding, options);
}

Ref<Layer> ZeroPadding2D(const Margins& padding, const SpatialOptions& options) {
  return Make<MarginLayer>("ZeroPadding2D", padding, options);
}

Ref<Layer> ZeroPadding3D(const Margins& padding, const SpatialOptions& options) {
  return Make<MarginLayer>("ZeroPadding3D", padding, options);
}

Ref<Layer> Cropping1D(const Margins& cropping, const SpatialOptions& options) {
  return Make<MarginLayer>("Cropping1D", cropping, options);
}

Ref<Layer> Cropping2D(const Margins& cropping, const SpatialOptions& options) {
  return Make<MarginLayer>("Cropping2D", cropping, options);
}

Ref<Layer> Cropping3D(const Margins& cropping, const SpatialOptions& options) {
  return Make<MarginLayer>("Cropping3D", cropping, options);
}

Ref<Layer> UpSampling1D(const Ints& size, const UpSamplingOptions& options) {
  return Make<UpSamplingLayer>("UpSampling1D", size, options);
}

Ref<Layer> UpSampling2D(const Ints& size, const UpSamplingOptions& options) {
  return Make<UpSamplingLayer>("UpSampling2D", size, options);
}

Ref<Layer> UpSampling3D(const Ints& size, const UpSamplingOptions& options) {
  return Make<UpSamplingLayer>("UpSampling3D", size, options);
}

}  // namespace kerf::layers
