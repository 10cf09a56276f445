#include "kerf/layers/attention.h"

#include <algorithm>
#include <cmath>

#include "kerf/layers/core.h"
#include "kerf/layers/dropout.h"
#include "layers/builtin.h"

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

class MultiHeadAttentionLayer : public Builtin<MultiHeadAttentionOptions> {
 public:
  explicit MultiHeadAttentionLayer(const char* class_name, int64_t heads = 0, int64_t key_dim = 0,
                                   const MultiHeadAttentionOptions& options = {})
      : Builtin(class_name, options), heads_(heads), key_dim_(key_dim) {
    set_input_spec({.min_ndim = 3});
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
  void Describe(OptionList& options) override {
    options("num_heads", heads_)("key_dim", key_dim_)("value_dim", options_.value_dim);
    options("dropout", options_.dropout)("use_bias", options_.use_bias)("seed", options_.seed);
    options("output_shape", options_.output_shape)("attention_axes", options_.attention_axes);
    KERF_WEIGHT_KIND(kernel).Describe(options);
    KERF_WEIGHT_KIND(bias).Describe(options);
    options.Only("use_gate", false).Ignore("flash_attention");
    options.Require(heads_ > 0 && key_dim_ > 0, "num_heads and key_dim must be positive");
  }

  // From the last axes, which `from` names, to new ones of the given shape.
  Ref<Layer> Projection(const std::string& name, const std::string& from, const Ints& shape) {
    std::string to;
    for (size_t axis = 0; axis < shape.size(); ++axis) to += static_cast<char>('m' + axis);
    return EinsumDense("..." + from + "," + from + to + "->..." + to, shape,
                       {.bias_axes = options_.use_bias ? to : "",
                        .kernel_initializer = options_.kernel_initializer,
                        .bias_initializer = options_.bias_initializer,
                        .kernel_regularizer = options_.kernel_regularizer,
                        .bias_regularizer = options_.bias_regularizer,
                        .kernel_constraint = options_.kernel_constraint,
                        .bias_constraint = options_.bias_constraint,
                        .activity_regularizer = activity_regularizer(),
                        .dtype = dtype(),
                        .name = name});
  }

  void Build(const Shape& query) override {
    const Ints output = options_.output_shape.empty() ? query.back() : options_.output_shape;
    const int64_t value_dim = options_.value_dim.value_or(key_dim_);
    query_ = Track("query_dense", Projection("query", "c", {heads_, key_dim_}));
    key_ = Track("key_dense", Projection("key", "c", {heads_, key_dim_}));
    value_ = Track("value_dense", Projection("value", "c", {heads_, value_dim}));
    dropout_ = Track("_dropout_layer",
                     Dropout(options_.dropout, {.seed = options_.seed, .dtype = dtype()}));
    output_ = Track("output_dense", Projection("attention_output", "hc", output));
  }

  // Which keys each query may see, as (batch, query steps, key steps), or no tensor for all.
  static Tensor Visible(const Tensor& query, const Tensor& value, const Tensor& key,
                        const Arguments& arguments) {
    Tensor visible;
    const auto restrict = [&](const Tensor& mask) {
      visible = visible ? LogicalAnd(visible, mask) : Cast(mask, DType::kBool);
    };
    const auto restrict_steps = [&](const char* name, const Tensor& x, int64_t new_axis) {
      const Tensor mask = arguments.tensor(name) ? arguments.tensor(name) : x.mask();
      if (mask) restrict(ExpandDims(mask, new_axis));
    };
    restrict_steps("query_mask", query, -1);
    restrict_steps("value_mask", value, -2);
    restrict_steps("key_mask", key, -2);
    if (arguments.values.Get("use_causal_mask", false)) {
      restrict(ExpandDims(ExpandDims(Arange(query.shape(1)), 1) >= Arange(value.shape(1)), 0));
    }
    if (const Tensor mask = arguments.tensor("attention_mask")) restrict(mask);
    return visible;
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
    const Letters letters(query.rank() + 1, attended);
    const Tensor scaled = query_(query) * (1 / std::sqrt(static_cast<double>(key_dim_)));
    Tensor scores =
        Einsum(letters.query + "," + letters.key + "->" + letters.scores, {scaled, key_(key)});

    Ints key_axes;
    for (int64_t axis = -std::ssize(attended); axis < 0; ++axis) key_axes.push_back(axis);
    Tensor visible = Visible(query, value, key, arguments);
    while (visible && visible.rank() < scores.rank())
      visible = ExpandDims(visible, 2 * key_axes[0] - 1);
    scores = Softmax(visible ? Where(visible, scores, kMaskedLogit) : scores, key_axes);
    // A query that sees no key gets the mean value on Keras's fused path, and zeros on its other.
    if (visible && (returns_scores || options_.dropout > 0 || query.rank() != 3))
      scores = Where(visible, scores, 0);

    const Tensor result = output_(Einsum(letters.scores + "," + letters.key + "->" + letters.query,
                                         {dropout_(scores), value_(value)}));
    return returns_scores ? Tensors{result, scores} : Tensors(result);
  }

  int64_t heads_, key_dim_;
  Ref<Layer> query_, key_, value_, dropout_, output_;
};

const bool kRegistered = Register<MultiHeadAttentionLayer>({"MultiHeadAttention"});

}  // namespace

Ref<Layer> MultiHeadAttention(int64_t num_heads, int64_t key_dim,
                              const MultiHeadAttentionOptions& options) {
  return Make<MultiHeadAttentionLayer>("MultiHeadAttention", num_heads, key_dim, options);
}

}  // namespace kerf::layers
