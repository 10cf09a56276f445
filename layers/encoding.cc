#include "kerf/layers/encoding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/layer_state.h"
#include "layers/adaptable.h"
#include "layers/categories.h"

namespace kerf::layers {
namespace {

class CategoryEncodingLayer : public NamedLayer {
 public:
  explicit CategoryEncodingLayer(const char* class_name, int64_t depth = 0,
                                 std::string mode = "multi_hot", const LayerOptions& options = {})
      : NamedLayer(class_name, options), depth_(depth), mode_(std::move(mode)) {}

  std::vector<std::string> argument_names() const override { return {"count_weights"}; }

 private:
  void Describe(OptionList& options) override {
    options("num_tokens", depth_)("output_mode", mode_).Only("sparse", false);
    options.Require(depth_ > 0, "num_tokens must be positive");
    RequireOneOf("output_mode", mode_, {"one_hot", "multi_hot", "count"});
  }

  Tensors Call(const Tensors& inputs, const Arguments& arguments) override {
    const Tensor weights = arguments.tensor("count_weights");
    if (weights && mode_ != "count") throw Error(R"(count_weights need the output_mode "count".)");
    return Encode(Cast(inputs.leaf(), DType::kInt32), mode_, depth_, dtype(), weights);
  }

  int64_t depth_;
  std::string mode_;
};

// Keras's sketch of a distribution: values, each of which stands for some number of samples.
class Quantiles {
 public:
  void Add(std::vector<double> samples, double epsilon) {
    if (std::ranges::any_of(samples, [](double x) { return std::isnan(x); })) {
      throw Error("A sample is NaN.");
    }
    std::ranges::sort(samples);
    const double weight = std::max(static_cast<double>(samples.size()) / (1 / epsilon), 1.0);
    const auto stride = static_cast<size_t>(weight);
    for (size_t rank = stride; rank <= samples.size(); rank += stride) {
      points_.push_back({samples[rank - 1], weight});
    }
    std::ranges::stable_sort(points_, {}, &Point::value);
    Thin(epsilon);
  }

  std::vector<double> Boundaries(int64_t bins) && {
    Thin(1 / static_cast<double>(bins));
    std::vector<double> values;
    for (size_t i = 0; i + 1 < points_.size(); ++i) values.push_back(points_[i].value);
    return values;
  }

 private:
  struct Point {
    double value, weight;
  };

  // Keeps a value for each further fraction `step` of the samples, if that makes fewer.
  void Thin(double step) {
    if (static_cast<double>(points_.size()) * step < 1) return;
    std::vector<double> ranks;
    for (const Point& point : points_)
      ranks.push_back(point.weight + (ranks.empty() ? 0 : ranks.back()));
    std::vector<Point> kept;
    double previous = 0;
    for (int64_t i = 1; i <= static_cast<int64_t>(std::ceil(1 / step)); ++i) {
      const double rank =
          std::clamp(static_cast<double>(i) * step * ranks.back(), ranks.front(), ranks.back());
      const size_t above = std::ranges::lower_bound(ranks, rank) - ranks.begin();
      const size_t below = above == 0 ? 0 : above - 1;
      const double share = above == 0 ? 0 : (rank - ranks[below]) / points_[above].weight;
      kept.push_back({std::lerp(points_[below].value, points_[above].value, share),
                      rank - std::exchange(previous, rank)});
    }
    points_ = std::move(kept);
  }

  std::vector<Point> points_;
};

class DiscretizationLayer : public Builtin<DiscretizationOptions>, public Adaptable {
 public:
  explicit DiscretizationLayer(const char* class_name, const DiscretizationOptions& options = {})
      : Builtin(class_name, options) {}

  // Keras's constructor refuses this key.
  Config GetConfig() const override {
    Config config = Builtin::GetConfig();
    config.Take("trainable");
    return config;
  }

  bool is_blank() const override { return options_.bin_boundaries.empty(); }
  bool can_adapt() const override { return options_.num_bins.has_value(); }

  void BeginAdapt() override {
    if (!options_.num_bins) throw Error("It was given its bin_boundaries, and no num_bins.");
    sketch_ = {};
  }
  void AdaptTo(const Array& batch) override {
    sketch_.Add(batch.ToVector<double>(), options_.epsilon);
  }
  void EndAdapt() override {
    options_.bin_boundaries = std::exchange(sketch_, {}).Boundaries(options_.num_bins.value_or(1));
    graph::LayerState::Of(*this).programs.Clear();
  }

 private:
  void Describe(OptionList& options) override {
    DescribeList(options, "bin_boundaries", options_.bin_boundaries);
    options("num_bins", options_.num_bins)("epsilon", options_.epsilon);
    options("output_mode", options_.output_mode).Only("sparse", false);
    RequireOneOf("output_mode", options_.output_mode, {"int", "one_hot", "multi_hot", "count"});
    options.Require(options_.num_bins.value_or(0) > 1 || !options_.bin_boundaries.empty(),
                    "It needs bin_boundaries, or num_bins of at least 2");
    options.Require(std::ranges::is_sorted(options_.bin_boundaries), "bin_boundaries must ascend");
    options.Require(options_.epsilon > 0 && options_.epsilon < 1,
                    "epsilon must lie between 0 and 1");
  }

  Tensor Call(const Tensor& x) override {
    const std::vector<double>& boundaries = options_.bin_boundaries;
    const DType type = IsFloat(x.dtype()) ? ComputedAs(x.dtype()) : DType::kFloat32;
    Tensor bins = CountUpTo(Row(boundaries).AsType(type), x);
    if (boundaries.empty()) bins = unadapted_.Refuse(bins, *this);
    if (options_.output_mode == "int") return bins;
    const int64_t depth = options_.num_bins.value_or(std::ssize(boundaries) + 1);
    return Encode(bins, options_.output_mode, depth, dtype());
  }

  Quantiles sketch_;
  Unadapted unadapted_;
};

const bool kRegistered = Register<CategoryEncodingLayer>({"CategoryEncoding"}) &&
                         Register<DiscretizationLayer>({"Discretization"});

}  // namespace

Ref<Layer> CategoryEncoding(int64_t num_tokens, const std::string& output_mode,
                            const LayerOptions& options) {
  return Make<CategoryEncodingLayer>("CategoryEncoding", num_tokens, output_mode, options);
}

Ref<Layer> Discretization(const DiscretizationOptions& options) {
  return Make<DiscretizationLayer>("Discretization", options);
}

}  // namespace kerf::layers
