#include "kerf/layers/encoding.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "base/limits.h"
#include "graph/layer_state.h"
#include "graph/operation.h"
#include "kerf/graph/dynamic.h"
#include "layers/adaptable.h"
#include "layers/builtin.h"
#include "tensor/checks.h"

namespace kerf::layers {
namespace {

template <typename T>
Array Row(const std::vector<T>& values) {
  return Array({std::ssize(values)}, values);
}

// A list that is null when empty.
template <typename T>
void DescribeList(OptionList& options, std::string_view key, std::vector<T>& list) {
  std::optional<std::vector<T>> given;
  if (!list.empty()) given = list;
  options(key, given);
  list = given.value_or(std::vector<T>());
}

// Categories outside [0, depth) count for nothing.
Tensor Encode(const Tensor& categories, std::string_view mode, int64_t depth, DType dtype,
              const Tensor& weights = {}) {
  const Tensor x = categories.rank() == 0 ? ExpandDims(categories, 0) : categories;
  if (mode == "one_hot") {
    return OneHot(x.rank() > 1 && x.size(-1) == 1 ? Squeeze(x, -1) : x, depth, dtype);
  }
  if (weights) return tensor::CountIndices(x, depth, Cast(weights, dtype));
  const Tensor counts = tensor::CountIndices(x, depth, Ones({}, DType::kInt32));
  return Cast(mode == "multi_hot" ? counts > 0 : counts, dtype);
}

// How many of `sorted` do not exceed each element of x, by a binary search without branches.
Tensor CountUpTo(const Tensor& sorted, const Tensor& x) {
  const int64_t size = sorted.shape(0);
  Tensor count = ZerosLike(x, DType::kInt32);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(size)); step > 0; step /= 2) {
    const Tensor further = Minimum(count + step, size);
    count = Where(tensor::TakeClamped(sorted, further - 1, 0) > x, count, further);
  }
  return count;
}

// Lets a model be put together round a layer that is yet to be adapted, but not be run.
class Unadapted : public Dynamic<Layer> {
 public:
  using Dynamic::Dynamic;
  std::string class_name() const override { return "unadapted"; }

 private:
  Arrays Forward(const Arrays& /*inputs*/, const std::vector<Array>& /*weights*/) override {
    throw Error("It has no boundaries or vocabulary yet. Adapt it first.");
  }
};

// A dynamic layer that fails in the name of `owner`. It is made once, since programs refer to it.
template <typename T>
const Ref<T>& StandIn(Ref<T>& layer, const Layer& owner) {
  if (!layer) layer = Make<T>(LayerOptions{.name = owner.name()});
  return layer;
}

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
    if (boundaries.empty()) bins = StandIn(unadapted_, *this)(bins);
    if (options_.output_mode == "int") return bins;
    const int64_t depth = options_.num_bins.value_or(std::ssize(boundaries) + 1);
    return Encode(bins, options_.output_mode, depth, dtype());
  }

  Quantiles sketch_;
  Ref<Unadapted> unadapted_;
};

class IntegerLookupLayer : public Builtin<IntegerLookupOptions>, public Adaptable {
 public:
  explicit IntegerLookupLayer(const char* class_name, const IntegerLookupOptions& options = {})
      : Builtin(class_name, options) {
    set_autocast(false);
  }

  void BeginAdapt() override {
    tallies_.clear();
    sample_count_ = 0;
  }

  void AdaptTo(const Array& batch) override {
    const std::vector<int64_t> tokens = batch.ToVector<int64_t>();
    const int64_t samples = batch.rank() == 0 ? 1 : batch.shape()[0];
    for (int64_t i = 0; i < batch.size(); ++i) {
      if (tokens[i] == options_.oov_token || tokens[i] == options_.mask_token) continue;
      Tally& tally = tallies_[tokens[i]];
      ++tally.times;
      const int64_t sample = sample_count_ + i / (batch.size() / samples);
      if (std::exchange(tally.last_sample, sample) != sample) ++tally.samples;
    }
    sample_count_ += samples;
  }

  // The commonest tokens come first, and among equals the larger.
  void EndAdapt() override {
    std::vector<int64_t> found;
    found.reserve(tallies_.size());
    for (const auto& [token, tally] : tallies_) found.push_back(token);
    std::ranges::sort(found, std::greater(),
                      [&](int64_t token) { return std::pair(tallies_[token].times, token); });
    if (options_.max_tokens) {
      found.resize(std::min(std::ssize(found), *options_.max_tokens - first_token()));
    }
    options_.vocabulary = found;
    options_.idf_weights.clear();
    for (size_t i = 0; weighs() && i < found.size(); ++i) {
      options_.idf_weights.push_back(
          std::log1p(static_cast<double>(sample_count_) /
                     static_cast<double>(1 + tallies_[found[i]].samples)));
    }
    tallies_.clear();
    SpellOut();
    SortTokens();
    graph::LayerState::Of(*this).programs.Clear();
  }

 private:
  struct Tally {
    int64_t times = 0, samples = 0, last_sample = -1;
  };

  bool weighs() const { return options_.output_mode == "tf_idf"; }
  int64_t first_unknown() const {
    return options_.mask_token && options_.output_mode == "int" ? 1 : 0;
  }
  int64_t first_token() const { return first_unknown() + options_.num_oov_indices; }
  int64_t depth() const {
    if (options_.pad_to_max_tokens) return options_.max_tokens.value_or(kNone);
    return options_.vocabulary.empty() ? kNone : std::ssize(options_.vocabulary);
  }

  // Makes the vocabulary start with the special tokens, which Keras lets it have or lack, so that
  // a position in it is an index. An unknown token weighs as much as the average one.
  void SpellOut() {
    std::vector<int64_t>& vocabulary = options_.vocabulary;
    limits::CheckCount("indices for unknown tokens", options_.num_oov_indices);
    std::vector<int64_t> special(first_token(), options_.oov_token);
    if (first_unknown() == 1) special[0] = *options_.mask_token;
    if (vocabulary.empty() || std::ranges::mismatch(special, vocabulary).in1 == special.end())
      return;
    std::vector<double>& weights = options_.idf_weights;
    if (weights.size() == vocabulary.size()) {
      const double total = std::reduce(weights.begin(), weights.end());
      weights.insert(weights.begin(), special.size(), total / static_cast<double>(weights.size()));
    }
    vocabulary.insert(vocabulary.begin(), special.begin(), special.end());
  }

  void Describe(OptionList& options) override {
    options("max_tokens", options_.max_tokens)("num_oov_indices", options_.num_oov_indices);
    options("mask_token", options_.mask_token)("oov_token", options_.oov_token);
    options("invert", options_.invert)("output_mode", options_.output_mode);
    options("pad_to_max_tokens", options_.pad_to_max_tokens);
    DescribeList(options, "vocabulary", options_.vocabulary);
    DescribeList(options, "idf_weights", options_.idf_weights);
    options.Only("sparse", false).Only("vocabulary_dtype", "int64").Only("oov_method", "floormod");
    options.Ignore("vocabulary_size").Ignore("has_input_vocabulary");
    RequireOneOf("output_mode", options_.output_mode,
                 {"int", "one_hot", "multi_hot", "count", "tf_idf"});
    options.Require(options_.num_oov_indices >= 0, "num_oov_indices cannot be negative");
    options.Require(!options_.invert || options_.output_mode == "int",
                    R"(invert needs the output_mode "int")");
    options.Require(!options_.pad_to_max_tokens || options_.max_tokens,
                    "pad_to_max_tokens needs max_tokens");
    SpellOut();
    const int64_t size = std::ssize(options_.vocabulary);
    options.Require(
        !options_.max_tokens || *options_.max_tokens >= std::max(size, first_token() + 1),
        "max_tokens must leave room for the special tokens and the vocabulary");
    if (std::ssize(options_.idf_weights) == depth()) options_.idf_weights.resize(size);
    options.Require(
        std::ssize(options_.idf_weights) == (weighs() ? size : 0),
        R"(The output_mode "tf_idf", and no other, needs an idf_weight for each token)");
  }

  void Build(const Shape& /*input*/) override { SortTokens(); }

  void SortTokens() {
    const std::vector<int64_t>& vocabulary = options_.vocabulary;
    sorted_tokens_ = {};
    if (std::ssize(vocabulary) <= first_token()) return;
    std::vector<int64_t> indices(vocabulary.size() - first_token());
    std::iota(indices.begin(), indices.end(), first_token());
    std::ranges::sort(indices, {}, [&](int64_t index) { return vocabulary[index]; });
    std::vector<int64_t> sorted;
    for (const int64_t index : indices) {
      if (vocabulary[index] == options_.mask_token ||
          (!sorted.empty() && sorted.back() == vocabulary[index])) {
        throw Error(
            fmt::format("The token {} is in its vocabulary twice, or is the mask_token too.",
                        vocabulary[index]));
      }
      sorted.push_back(vocabulary[index]);
    }
    sorted_tokens_ = Row(sorted);
    their_indices_ = Row(indices);
  }

  Tensor LookUp(const Tensor& tokens) {
    if (!sorted_tokens_) return StandIn(unadapted_, *this)(tokens);
    if (options_.invert) {
      const Tensor known = LogicalAnd(tokens >= 0, tokens < options_.vocabulary.size());
      return Where(known, tensor::TakeClamped(Row(options_.vocabulary), tokens, 0),
                   options_.oov_token);
    }
    const Tensor place = Maximum(CountUpTo(sorted_tokens_, tokens) - 1, 0);
    const Tensor is_known = Equal(tensor::TakeClamped(sorted_tokens_, place, 0), tokens);
    const Tensor is_mask = options_.mask_token ? Equal(tokens, *options_.mask_token) : false;
    const Tensor unknown =
        options_.num_oov_indices > 0
            ? first_unknown() + Mod(tokens, options_.num_oov_indices)
            : tensor::Checked(tokens, LogicalOr(is_known, is_mask),
                              "The token {} is not in the vocabulary, and num_oov_indices is 0.");
    return Where(is_mask, first_unknown() == 1 ? 0 : depth(),
                 Where(is_known, tensor::TakeClamped(their_indices_, place, 0), unknown));
  }

  Tensor Call(const Tensor& x) override {
    Tensor indices = LookUp(Cast(x, DType::kInt64));
    if (options_.output_mode == "int") return indices;
    Tensor encoded = Encode(indices, options_.output_mode, depth(), DType::kFloat32);
    if (!weighs() || !sorted_tokens_) return encoded;
    std::vector<double> weights = options_.idf_weights;
    weights.resize(depth());
    return encoded * Row(weights).AsType(DType::kFloat32);
  }

  Tensor sorted_tokens_, their_indices_;
  Ref<Unadapted> unadapted_;
  std::map<int64_t, Tally> tallies_;
  int64_t sample_count_ = 0;
};

const bool kRegistered = Register<CategoryEncodingLayer>({"CategoryEncoding"}) &&
                         Register<DiscretizationLayer>({"Discretization"}) &&
                         Register<IntegerLookupLayer>({"IntegerLookup"});

}  // namespace

Ref<Layer> CategoryEncoding(int64_t num_tokens, const std::string& output_mode,
                            const LayerOptions& options) {
  return Make<CategoryEncodingLayer>("CategoryEncoding", num_tokens, output_mode, options);
}

Ref<Layer> Discretization(const DiscretizationOptions& options) {
  return Make<DiscretizationLayer>("Discretization", options);
}

Ref<Layer> IntegerLookup(const IntegerLookupOptions& options) {
  return Make<IntegerLookupLayer>("IntegerLookup", options);
}

}  // namespace kerf::layers
