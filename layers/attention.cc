#include "kerf/layers/attention.h"

#include <algorithm>
#include <cmath>

#include "kerf/layers/core.h"
#include "kerf/layers/dropout.h"
#include "kerf/tensor/attention.h"
#include "layers/builtin.h"
#include "tensor/tensor_impl.h"

namespace kerf::layers {
namespace {

// Einsum's letters for (batch, steps..., heads, features) tensors, and for the scores between them,
// which have the axes that are not attended over, then the query's, then the key's.
struct Letters {
  Letters(int rank, const Ints& attended) {
    std::string query_steps;
    std::string key_steps;
    for (int axis = 0; axis < rank; ++axis) {
      const bool attends = std::ranges::count(attended, axis) > 0;
      query += static_cast<char>('a' + axis);
      key += static_cast<char>((attends ? 'A' : 'a') + axis);
      if (attends) {
        query_steps += query.back();
        key_steps += key.back();
      } else if (axis < rank - 1) {
        scores += query.back();
      }
    }
    scores += query_steps + key_steps;
  }

  std::string query, key, scores;
};

// `to`, with the options that every layer has taken from another kind of struct.
template <typename To, typename From>
To WithLayerOptions(To to, const From& from) {
  to.activity_regularizer = from.activity_regularizer;
  to.input_shape = from.input_shape;
  to.batch_size = from.batch_size;
  to.batch_input_shape = from.batch_input_shape;
  to.dtype = from.dtype;
  to.weights = from.weights;
  to.trainable = from.trainable;
  to.name = from.name;
  return to;
}

// How far each key lies before each query, as (1, query steps, key steps).
Tensor Lag(const Tensor& query, const Tensor& key) {
  return ExpandDims(ExpandDims(Arange(query.size(1)), 1) - Arange(key.size(1)), 0);
}

// Serves grouped-query attention too, which has fewer options and may have fewer heads for keys.
class MultiHeadAttentionLayer : public Builtin<MultiHeadAttentionOptions> {
 public:
  explicit MultiHeadAttentionLayer(const char* class_name, int64_t heads = 0, int64_t key_heads = 0,
                                   int64_t key_dim = 0,
                                   const MultiHeadAttentionOptions& options = {})
      : Builtin(class_name, options), heads_(heads), key_heads_(key_heads), key_dim_(key_dim) {
    set_input_spec(is_grouped() ? InputSpec{.ndim = 3} : InputSpec{.min_ndim = 3});
    set_supports_masking(true);
  }

  std::vector<std::string> argument_names() const override {
    return {"value",
            "key",
            "query_mask",
            "value_mask",
            "key_mask",
            "attention_mask",
            "return_attention_scores",
            "training",
            "use_causal_mask"};
  }

 private:
  bool is_grouped() const { return class_name() != "MultiHeadAttention"; }

  void Describe(OptionList& options) override {
    if (is_grouped()) {
      options("head_dim", key_dim_)("num_query_heads", heads_)("num_key_value_heads", key_heads_);
      options.Require(key_heads_ > 0 && heads_ % key_heads_ == 0,
                      "num_key_value_heads must divide num_query_heads");
    } else {
      options("num_heads", heads_)("key_dim", key_dim_)("value_dim", options_.value_dim);
      options("output_shape", options_.output_shape)("attention_axes", options_.attention_axes);
      key_heads_ = heads_;
    }
    options("dropout", options_.dropout)("use_bias", options_.use_bias)("seed", options_.seed);
    options("sliding_window", options_.sliding_window)("use_gate", options_.use_gate);
    KERF_WEIGHT_KIND(kernel).Describe(options);
    KERF_WEIGHT_KIND(bias).Describe(options);
    options.Ignore("flash_attention").IfSet("legacy_masked_rows", always_averages_);
    options.Require(std::min({heads_, key_dim_, options_.value_dim.value_or(1),
                              options_.sliding_window.value_or(1)}) > 0,
                    "The number of heads, their sizes and any sliding_window must be positive");
  }

  // From the last axes, which `from` names, to new ones of the given shape.
  Ref<Layer> Projection(const std::string& name, const std::string& from, const Ints& shape) {
    std::string to;
    for (size_t axis = 0; axis < shape.size(); ++axis) to += static_cast<char>('m' + axis);
    // Keras regularizes the result once in a multi-head layer, which this layer's own call does.
    const bool regularized = is_grouped() || name != "output";
    const Ref<Layer> dense =
        EinsumDense("..." + from + "," + from + to + "->..." + to, shape,
                    {.activation = name == "gate" ? "sigmoid" : "linear",
                     .bias_axes = options_.use_bias ? to : "",
                     .kernel_initializer = options_.kernel_initializer,
                     .bias_initializer = options_.bias_initializer,
                     .kernel_regularizer = options_.kernel_regularizer,
                     .bias_regularizer = options_.bias_regularizer,
                     .kernel_constraint = options_.kernel_constraint,
                     .bias_constraint = options_.bias_constraint,
                     .activity_regularizer = regularized ? activity_regularizer() : Regularizer(),
                     .dtype = dtype(),
                     .name = name == "output" ? "attention_output" : name});
    // Keras's attributes, which name the groups of a file.
    return Track((is_grouped() || name == "gate" ? "_" : "") + name + "_dense", dense);
  }

  void Build(const Shape& query) override {
    const Ints output = options_.output_shape.empty() ? query.back() : options_.output_shape;
    const int64_t value_dim = options_.value_dim.value_or(key_dim_);
    query_ = Projection("query", "c", {heads_, key_dim_});
    key_ = Projection("key", "c", {key_heads_, key_dim_});
    if (options_.use_gate) gate_ = Projection("gate", "c", {heads_, value_dim});
    value_ = Projection("value", "c", {key_heads_, value_dim});
    dropout_ = Track("_dropout_layer",
                     Dropout(options_.dropout, {.seed = options_.seed, .dtype = dtype()}));
    dropout_->BuildFor(
        Shape{kNone});  // The attention kernel draws from its state, and never calls it.
    output_ = Projection("output", "hc", output);
  }

  Tensor ForEachHead(const Tensor& x) const {
    return heads_ == key_heads_ ? x : Repeat(x, heads_ / key_heads_, -2);
  }

  // Each says which keys a query may see, and broadcasts to (batch, query steps, key steps).
  static std::vector<Tensor> Masks(const Tensor& query, const Tensor& value, const Tensor& key,
                                   const Arguments& arguments) {
    std::vector<Tensor> masks;
    const auto add_steps = [&](const char* name, const Tensor& x, int64_t new_axis) {
      const Tensor mask = arguments.tensor(name) ? arguments.tensor(name) : x.mask();
      if (mask) masks.push_back(ExpandDims(mask, new_axis));
    };
    add_steps("query_mask", query, -1);
    add_steps("value_mask", value, -2);
    if (!key.Is(value) || arguments.tensor("key_mask") || arguments.tensor("value_mask"))
      add_steps("key_mask", key, -2);
    if (const Tensor mask = arguments.tensor("attention_mask")) masks.push_back(mask);
    return masks;
  }

  struct Heads {
    Tensor query, key, value;
    std::vector<Tensor> masks;
    bool is_causal;
    bool averages;  // Whether a query that sees no key gets the mean value, or else zeros.
  };

  Tensor AttendInOneKernel(const Heads& heads, double dropout) const {
    DotProductAttentionOptions options = {
        .causal = heads.is_causal,
        .window = options_.sliding_window.value_or(0),
        .dropout = dropout,
        .random_state = dropout > 0 ? dropout_->variables().at(0) : Variable(),
        .averages_if_all_hidden = heads.averages};
    for (const Tensor& mask : heads.masks)
      options.masks.push_back(mask.rank() == 3 ? ExpandDims(mask, 1) : mask);
    return DotProductAttention(heads.query, heads.key, heads.value, options);
  }

  // Over any axes. Returns the mixed values and the scores.
  std::pair<Tensor, Tensor> AttendWithScores(const Heads& heads, const Ints& attended) const {
    Tensor visible;
    const auto restrict = [&](const Tensor& mask) {
      visible = visible ? LogicalAnd(visible, mask) : Cast(mask, DType::kBool);
    };
    std::ranges::for_each(heads.masks, restrict);
    if (heads.is_causal) restrict(Lag(heads.query, heads.value) >= 0);
    if (options_.sliding_window)
      restrict(Abs(Lag(heads.query, heads.value)) < *options_.sliding_window);

    const Letters letters(heads.query.rank(), attended);
    const Tensor scaled = heads.query * (1 / std::sqrt(static_cast<double>(key_dim_)));
    Tensor scores = Einsum(letters.query + "," + letters.key + "->" + letters.scores,
                           {scaled, ForEachHead(heads.key)});
    Ints key_axes;
    for (int64_t axis = -std::ssize(attended); axis < 0; ++axis) key_axes.push_back(axis);
    while (visible && visible.rank() < scores.rank())
      visible = ExpandDims(visible, 2 * key_axes[0] - 1);
    scores = Softmax(visible ? Where(visible, scores, kMaskedLogit) : scores, key_axes);
    if (visible && !heads.averages) scores = Where(visible, scores, 0);
    return {Einsum(letters.scores + "," + letters.key + "->" + letters.query,
                   {dropout_(scores), ForEachHead(heads.value)}),
            scores};
  }

  Tensors Call(const Tensors& inputs, const Arguments& arguments) override {
    const Tensor& query = inputs.leaf();
    const Tensor value = arguments.tensor("value");
    if (!value) throw Error(R"(It needs a value too: call it with {.arguments = {{"value", v}}}.)");
    const Tensor key = arguments.tensor("key") ? arguments.tensor("key") : value;
    const bool returns_scores = arguments.values.Get("return_attention_scores", false);
    const Ints attended = options_.attention_axes.empty()
                              ? SpatialAxes("channels_last", query.rank() - 2)
                              : SortedAxes(options_.attention_axes, query.rank());
    const std::vector<Tensor> masks = Masks(query, value, key, arguments);
    const Tensor query_mask = query.mask();
    // Keras takes the masks off the caller's own tensors, and weights are trained accordingly.
    for (const Tensor& given : {query, value, key}) {
      if (!is_grouped()) tensor::SetMask(given, {});
    }
    // Keras averages on its own fused path, which has no dropout.
    const bool is_plain = !returns_scores && query.rank() == 3;
    const Heads heads = {query_(query),
                         key_(key),
                         value_(value),
                         masks,
                         arguments.values.Get("use_causal_mask", false),
                         always_averages_ || (is_plain && options_.dropout == 0)};
    const double dropout = training() ? options_.dropout : 0;
    Tensor mixed, scores;
    if (is_plain && attended == Ints(1) && (dropout == 0 || !heads.averages)) {
      mixed = AttendInOneKernel(heads, dropout);
    } else {
      std::tie(mixed, scores) = AttendWithScores(heads, attended);
    }
    const Tensor result = output_(gate_ ? mixed * gate_(query) : mixed).WithMask(query_mask);
    return returns_scores ? Tensors{result, scores} : Tensors(result);
  }

  int64_t heads_, key_heads_, key_dim_;
  bool always_averages_ = false;  // As Keras 2 did, for a query that sees no key.
  Ref<Layer> query_, key_, gate_, value_, dropout_, output_;
};

// Luong's attention and Bahdanau's, which differ only in their scores.
class AttentionLayer : public Builtin<AttentionOptions> {
 public:
  explicit AttentionLayer(const char* class_name) : AttentionLayer(class_name, {}) {
    options_.use_scale = is_additive();
  }
  AttentionLayer(const char* class_name, const AttentionOptions& options)
      : Builtin(class_name, options) {
    set_supports_masking(true);
  }

  std::vector<std::string> argument_names() const override {
    return {"mask", "training", "return_attention_scores", "use_causal_mask"};
  }

 private:
  bool is_additive() const { return class_name() == "AdditiveAttention"; }

  void Describe(OptionList& options) override {
    options("use_scale", options_.use_scale)("dropout", options_.dropout)("seed", options_.seed);
    if (!is_additive()) options("score_mode", options_.score_mode);
    options.IfSet("revised_masked_rows", zeroes_masked_);
    RequireOneOf("score_mode", options_.score_mode, {"dot", "concat"});
  }

  void Build(const Shape& query) override {
    if (query.size() < 2) throw Error("The query needs axes for its steps and features.");
    if (options_.use_scale) {
      scale_ = is_additive() ? AddWeight("scale", {query.back()}) : AddWeight("scale", {}, "ones");
    }
    if (options_.score_mode == "concat") gain_ = AddWeight("concat_score_weight", {}, "ones");
    dropout_ = Track("_dropout_layer",
                     Dropout(options_.dropout, {.seed = options_.seed, .dtype = dtype()}));
  }

  Tensor Scores(const Tensor& query, const Tensor& key) const {
    const auto scaled = [&](const Tensor& x) { return scale_ ? x * scale_ : x; };
    if (!is_additive() && !gain_) return scaled(Matmul(query, SwapAxes(key, -2, -1)));
    const Tensor pairs = ExpandDims(query, -2) + ExpandDims(key, -3);
    return is_additive() ? Sum(scaled(Tanh(pairs)), -1) : gain_ * Sum(Tanh(scaled(pairs)), -1);
  }

  Tensors Call(const Tensors& inputs, const Arguments& arguments) override {
    if (!inputs.is_list() || inputs.size() < 2 || inputs.size() > 3) {
      throw Error("It takes {query, value} or {query, value, key}.");
    }
    const Tensor& query = inputs[0];
    const Tensor& value = inputs[1];
    Tensor scores = Scores(query, inputs[inputs.size() - 1]);
    Tensor visible = value.mask() ? ExpandDims(value.mask(), -2) : Tensor();
    if (arguments.values.Get("use_causal_mask", false)) {
      const Tensor past = ExpandDims(Arange(scores.size(-2)), 1) >= Arange(scores.size(-1));
      visible = visible ? LogicalAnd(visible, past) : past;
    }
    scores = Softmax(visible ? Where(visible, scores, scores + kMaskedLogit) : scores);
    scores = dropout_(visible && zeroes_masked_ ? Where(visible, scores, 0) : scores);
    Tensor result = Matmul(scores, value);
    if (query.mask()) result = Where(ExpandDims(query.mask(), -1), result, 0);
    return arguments.values.Get("return_attention_scores", false) ? Tensors{result, scores}
                                                                  : Tensors(result);
  }

  bool zeroes_masked_ = false;  // Keras 3.16 gives a query that sees no key zeros.
  Variable scale_, gain_;
  Ref<Layer> dropout_;
};

// Keras exports the class GroupedQueryAttention as GroupQueryAttention, and files have either name.
constexpr const char* kGrouped = "GroupedQueryAttention";

const bool kRegistered = [] {
  RegisterBuiltin("GroupQueryAttention",
                  [] { return std::make_shared<MultiHeadAttentionLayer>(kGrouped); });
  return Register<MultiHeadAttentionLayer>({"MultiHeadAttention", kGrouped}) &&
         Register<AttentionLayer>({"Attention", "AdditiveAttention"});
}();

}  // namespace

Ref<Layer> MultiHeadAttention(int64_t num_heads, int64_t key_dim,
                              const MultiHeadAttentionOptions& options) {
  return Make<MultiHeadAttentionLayer>("MultiHeadAttention", num_heads, num_heads, key_dim,
                                       options);
}

Ref<Layer> GroupQueryAttention(int64_t head_dim, int64_t num_query_heads,
                               int64_t num_key_value_heads,
                               const GroupQueryAttentionOptions& options) {
  MultiHeadAttentionOptions all = {.dropout = options.dropout,
                                   .use_bias = options.use_bias,
                                   .sliding_window = options.sliding_window,
                                   .kernel_initializer = options.kernel_initializer,
                                   .bias_initializer = options.bias_initializer,
                                   .kernel_regularizer = options.kernel_regularizer,
                                   .bias_regularizer = options.bias_regularizer,
                                   .kernel_constraint = options.kernel_constraint,
                                   .bias_constraint = options.bias_constraint,
                                   .use_gate = options.use_gate,
                                   .seed = options.seed};
  return Make<MultiHeadAttentionLayer>(kGrouped, num_query_heads, num_key_value_heads, head_dim,
                                       WithLayerOptions(std::move(all), options));
}

Ref<Layer> Attention(const AttentionOptions& options) {
  return Make<AttentionLayer>("Attention", options);
}

Ref<Layer> AdditiveAttention(const AdditiveAttentionOptions& options) {
  const AttentionOptions all = {
      .use_scale = options.use_scale, .dropout = options.dropout, .seed = options.seed};
  return Make<AttentionLayer>("AdditiveAttention", WithLayerOptions(all, options));
}

}  // namespace kerf::layers
