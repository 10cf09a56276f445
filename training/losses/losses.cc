#include "kerf/training/losses/losses.h"

#include <fmt/format.h>

#include <numbers>

#include "graph/keras_values.h"
#include "kerf/graph/option_list.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/logits.h"
#include "training/catalog.h"
#include "training/distributed/shard.h"
#include "training/losses/alignment.h"

namespace kerf {
namespace {

using training::kEpsilon;
using Function = Loss::Function;

// Regression and margins. Throughout, `y` is the target and `p` the prediction.

// The mean over the last axis of a loss for each element.
Function MeanOf(const Function& elementwise) {
  return [elementwise](const Tensor& y, const Tensor& p) {
    training::CheckComparable(y, p);
    return Mean(elementwise(y, p), -1);
  };
}

template <Tensor (*kElementwise)(const Tensor&, const Tensor&)>
Function Pointwise(OptionList& /*options*/) {
  return MeanOf(kElementwise);
}

Tensor SquaredError(const Tensor& y, const Tensor& p) { return Square(y - p); }
Tensor AbsoluteError(const Tensor& y, const Tensor& p) { return Abs(y - p); }
Tensor PercentageError(const Tensor& y, const Tensor& p) {
  return 100 * Abs((y - p) / Maximum(Abs(y), kEpsilon));
}
Tensor SquaredLogError(const Tensor& y, const Tensor& p) {
  return Square(Log1p(Maximum(p, kEpsilon)) - Log1p(Maximum(y, kEpsilon)));
}
Tensor LogCosh(const Tensor& y, const Tensor& p) {
  return p - y + Softplus(-2 * (p - y)) - std::numbers::ln2;
}
Tensor Poisson(const Tensor& y, const Tensor& p) { return p - y * Log(p + kEpsilon); }
Tensor Hinge(const Tensor& y, const Tensor& p) {
  const Tensor all_are_bits = All(LogicalOr(Equal(y, 0), Equal(y, 1)));
  return Maximum(1 - Where(all_are_bits, 2 * y - 1, y) * p, 0);
}
Tensor SquaredHinge(const Tensor& y, const Tensor& p) { return Square(Hinge(y, p)); }

Function Huber(OptionList& options) {
  losses::HuberOptions o;
  options("delta", o.delta);
  return MeanOf([delta = o.delta](const Tensor& y, const Tensor& p) {
    const Tensor error = Abs(p - y);
    return Where(error <= delta, 0.5 * Square(p - y), delta * (error - 0.5 * delta));
  });
}

Function CosineSimilarity(OptionList& options) {
  losses::CosineSimilarityOptions o;
  options("axis", o.axis);
  return [axis = o.axis](const Tensor& y, const Tensor& p) {
    training::CheckComparable(y, p);
    return -Sum(Normalize(y, axis) * Normalize(p, axis), axis);
  };
}

// Distributions over classes.

void CheckOneForOne(const Tensor& y, const Tensor& p) {
  if (y.sizes() == p.sizes()) return;
  throw Error(fmt::format(
      "The targets must have the predictions' shape {}, but have shape {}. For class numbers, use "
      "\"sparse_categorical_crossentropy\".",
      ShapeToString(p.shape()), ShapeToString(y.shape())));
}

Function CategoricalHinge(OptionList& /*options*/) {
  return [](const Tensor& y, const Tensor& p) {
    CheckOneForOne(y, p);
    return Maximum(Max((1 - y) * p, -1) - Sum(y * p, -1) + 1, 0);
  };
}

Function KLDivergence(OptionList& /*options*/) {
  return [](const Tensor& y, const Tensor& p) {
    CheckOneForOne(y, p);
    const Tensor wanted = Clip(y, kEpsilon, 1);
    return Sum(wanted * Log(wanted / Clip(p, kEpsilon, 1)), -1);
  };
}

Tensor AwayFromCertainty(const Tensor& p) { return Clip(p, kEpsilon, 1 - kEpsilon); }

Tensor LogShares(const Tensor& p, int64_t axis) {
  return Log(AwayFromCertainty(p / Sum(p, axis, kKeepDims)));
}

Tensor Smooth(const Tensor& y, double smoothing, const Size& classes) {
  return smoothing == 0 ? y
                        : y * (1 - smoothing) + smoothing / static_cast<double>(classes.number());
}

// What a cross-entropy takes for logits, if anything.
Tensor Logits(const Tensor& p, bool from_logits) {
  if (const Tensor behind = tensor::LogitsOf(p)) return behind;
  return from_logits ? p : Tensor();
}

Tensor BitCrossentropy(const Tensor& y, const Tensor& p, bool from_logits, bool is_legacy) {
  CheckOneForOne(y, p);
  if (const Tensor logits = Logits(p, from_logits)) {
    return -(y * LogSigmoid(logits) + (1 - y) * LogSigmoid(-logits));
  }
  const Tensor clipped = AwayFromCertainty(p);
  const double margin = is_legacy ? kEpsilon : 0;
  return -(y * Log(clipped + margin) + (1 - y) * Log(1 - clipped + margin));
}

// Whether the loss is from a Keras 2 file, and so keeps that version's formula.
bool ReadLegacy(OptionList& options) {
  bool is_legacy = false;
  options.IfSet("legacy_formula", is_legacy);
  return is_legacy;
}

// Whether the loss is from a file of Keras 3.16 or later.
bool ReadRevised(OptionList& options) {
  bool is_revised = false;
  options.IfSet("revised_formula", is_revised);
  return is_revised;
}

// Up to 3.15, Keras counts the classes to smooth over along the last axis, whatever `axis` is.
int64_t ReadSmoothingAxis(OptionList& options, int64_t axis) {
  return ReadRevised(options) ? axis : -1;
}

template <typename Options>
Options ReadCrossentropy(OptionList& options) {
  Options o;
  options("from_logits", o.from_logits)("label_smoothing", o.label_smoothing)("axis", o.axis);
  return o;
}

Function BinaryCrossentropy(OptionList& options) {
  const auto o = ReadCrossentropy<losses::CrossentropyOptions>(options);
  return [o, is_legacy = ReadLegacy(options)](const Tensor& target, const Tensor& p) {
    const Tensor y = Smooth(target, o.label_smoothing, 2);
    return Mean(BitCrossentropy(y, p, o.from_logits, is_legacy), o.axis);
  };
}

Function CategoricalCrossentropy(OptionList& options) {
  const auto o = ReadCrossentropy<losses::CrossentropyOptions>(options);
  return [o, axis = ReadSmoothingAxis(options, o.axis)](const Tensor& y, const Tensor& p) {
    CheckOneForOne(y, p);
    const Tensor wanted = Smooth(y, o.label_smoothing, y.size(axis));
    const Tensor logits = Logits(p, o.from_logits);
    if (!logits) return -Sum(wanted * LogShares(p, o.axis), o.axis);
    // TensorFlow's gradient takes the targets to sum to 1. Where they do not, a term whose value is
    // zero makes up the difference.
    const Tensor log_total = LogSumExp(logits, o.axis);
    return (1 - Sum(wanted, o.axis)) * (log_total - StopGradient(log_total)) -
           Sum(wanted * LogSoftmax(logits, o.axis), o.axis);
  };
}

// A label that names no class would cost nothing.
Tensor Known(const Tensor& labels, int64_t classes, std::optional<int64_t> ignored) {
  Tensor is_known = tensor::IsWithin(labels, 0, classes);
  if (ignored) is_known = LogicalOr(is_known, Equal(Cast(labels, DType::kFloat64), *ignored));
  return tensor::Checked(
      labels, is_known,
      fmt::format("The label {{}} names none of the {} classes. Number them from 0 to {}, or give "
                  "the loss an ignore_class.",
                  classes, classes - 1));
}

// For each sample, the score of the class that `y` names, masked where that class is ignored.
Tensor OfLabel(const Tensor& y, const Tensor& scores, int64_t axis,
               std::optional<int64_t> ignored) {
  const Tensor rows = MoveAxis(scores, axis, -1);
  const Tensor labels = training::ClassLabels(
      Known(y.rank() == rows.rank() ? MoveAxis(y, axis, -1) : y, rows.shape(-1), ignored), rows);
  const Tensor score =
      Sum(Where(Equal(ExpandDims(labels, -1), Arange(rows.shape(-1))), rows, 0), -1);
  return ignored ? score.WithMask(NotEqual(labels, *ignored)) : score;
}

Function SparseCategoricalCrossentropy(OptionList& options) {
  losses::SparseCrossentropyOptions o;
  options("from_logits", o.from_logits)("ignore_class", o.ignore_class)("axis", o.axis);
  options.IfSet("label_smoothing", o.label_smoothing);
  return [o, is_legacy = ReadLegacy(options)](const Tensor& y, const Tensor& p) {
    // Keras 3 blanks the predictions of an ignored class first, which loses their logits.
    const bool sees_head = !o.ignore_class || is_legacy;
    Tensor logits = sees_head ? Logits(p, o.from_logits) : (o.from_logits ? p : Tensor());
    if (!logits) logits = Log(AwayFromCertainty(p));
    const Tensor log_p = OfLabel(y, LogSoftmax(logits, o.axis), o.axis, o.ignore_class);
    Tensor loss = -log_p;
    if (o.label_smoothing > 0) {
      const Tensor uniform =
          -Mean(o.from_logits ? LogSoftmax(p, o.axis) : LogShares(p, o.axis), o.axis);
      loss = (1 - o.label_smoothing) * loss + o.label_smoothing * uniform;
    }
    return o.ignore_class ? loss.WithMask(log_p.mask()) : loss;
  };
}

Function BinaryFocalCrossentropy(OptionList& options) {
  auto o = ReadCrossentropy<losses::BinaryFocalOptions>(options);
  options("apply_class_balancing", o.apply_class_balancing)("alpha", o.alpha)("gamma", o.gamma);
  return [o, is_legacy = ReadLegacy(options)](const Tensor& target, const Tensor& prediction) {
    const Tensor y = Smooth(target, o.label_smoothing, 2);
    const Tensor p = o.from_logits ? Sigmoid(prediction) : prediction;
    Tensor loss = is_legacy ? BitCrossentropy(y, prediction, o.from_logits, is_legacy)
                            : BitCrossentropy(y, p, /*from_logits=*/false, is_legacy);
    loss *= Power(1 - (y * p + (1 - y) * (1 - p)), o.gamma);
    if (o.apply_class_balancing) loss *= y * o.alpha + (1 - y) * (1 - o.alpha);
    return Mean(loss, o.axis);
  };
}

Function CategoricalFocalCrossentropy(OptionList& options) {
  auto o = ReadCrossentropy<losses::CategoricalFocalOptions>(options);
  options("alpha", o.alpha)("gamma", o.gamma);
  return [o, is_legacy = ReadLegacy(options), axis = ReadSmoothingAxis(options, o.axis)](
             const Tensor& target, const Tensor& prediction) {
    CheckOneForOne(target, prediction);
    const Tensor y = Smooth(target, o.label_smoothing, target.size(axis));
    const Tensor logits =
        is_legacy ? Logits(prediction, o.from_logits) : (o.from_logits ? prediction : Tensor());
    const Tensor scores = logits ? Softmax(logits, o.axis) : prediction;
    const Tensor p = AwayFromCertainty(scores / Sum(scores, o.axis, kKeepDims));
    return -Sum(o.alpha * Power(1 - p, o.gamma) * y * Log(p), o.axis);
  };
}

Function SparseCategoricalFocalCrossentropy(OptionList& options) {
  losses::SparseFocalOptions o;
  Config stored = o.alpha[0];
  options("alpha", stored)("gamma", o.gamma)("from_logits", o.from_logits);
  options("ignore_class", o.ignore_class)("axis", o.axis);
  const Tensor alpha = graph::ConstantFromConfig(graph::Untupled(stored));
  options.Require(alpha && alpha.rank() <= 1, "alpha must be a number, or a list of them");
  return [o, alpha](const Tensor& y, const Tensor& prediction) {
    const Tensor scores = o.from_logits ? Softmax(prediction, o.axis) : prediction;
    const Tensor shares = AwayFromCertainty(scores / Sum(scores, o.axis, kKeepDims));
    if (alpha.rank() == 1 && alpha.shape(0) != shares.shape(o.axis)) {
      throw Error(fmt::format("alpha has {} numbers, but there are {} classes. Give one for each.",
                              alpha.shape(0), shares.shape(o.axis)));
    }
    const Tensor weights =
        MoveAxis(Cast(alpha, shares.dtype()) * OnesLike(MoveAxis(shares, o.axis, -1)), -1, o.axis);
    const Tensor p = OfLabel(y, shares, o.axis, o.ignore_class);
    const Tensor kept = AwayFromCertainty(p);  // An ignored label may have no share.
    const Tensor loss =
        -OfLabel(y, weights, o.axis, o.ignore_class) * Power(1 - kept, o.gamma) * Log(kept);
    return o.ignore_class ? Where(p.mask(), loss, 0).WithMask(p.mask()) : loss;
  };
}

// What the bare name "crossentropy" means.
Function CrossentropyByShape(OptionList& /*options*/) {
  return [](const Tensor& y, const Tensor& p) {
    if (p.size(-1) == 1) return losses::BinaryCrossentropy().PerSample(y, p);
    const bool is_sparse = y.rank() < p.rank() || y.size(-1) == 1;
    return (is_sparse ? losses::SparseCategoricalCrossentropy() : losses::CategoricalCrossentropy())
        .PerSample(y, p);
  };
}

// Overlaps of regions.

Function Dice(OptionList& options) {
  losses::DiceOptions o;
  options("axis", o.axis);
  return [axes = o.axis](const Tensor& y, const Tensor& p) {
    training::CheckComparable(y, p);
    return 1 - 2 * Sum(y * p, axes) / (Sum(y, axes) + Sum(p, axes) + kEpsilon);
  };
}

Function GeneralizedCrossEntropy(OptionList& options) {
  double q = 0.5;
  options("q", q).Require(q > 0 && q < 1, "q must lie between 0 and 1");
  return [q](const Tensor& y, const Tensor& p) {
    const Tensor wanted = OneHot(training::ClassLabels(y, p), p.shape(-1), p.dtype());
    return (1 - Power(Sum(p * wanted, -1), q)) / q;
  };
}

// Embeddings of one label are drawn together, and the others apart. A sample that lacks either kind
// of partner in its batch does not count.
Function Circle(OptionList& options) {
  losses::CircleOptions o;
  options("gamma", o.gamma)("margin", o.margin)("remove_diagonal", o.remove_diagonal);
  return [o](const Tensor& y, const Tensor& p) {
    const Tensor labels = training::ClassLabels(y, p), places = Arange(p.size(0));
    const Tensor distance = Maximum(1 - Matmul(p, Transpose(p)), 0);
    const Tensor is_same = Equal(ExpandDims(labels, 1), labels);
    const Tensor is_partner =
        o.remove_diagonal ? LogicalAnd(is_same, NotEqual(ExpandDims(places, 1), places)) : is_same;
    const auto soft_max = [&](const Tensor& among, const Tensor& weight, const Tensor& excess) {
      return LogSumExp(Where(among, o.gamma * Maximum(weight, 0) * excess, -1e9), 1);
    };
    const Tensor loss =
        Softplus(soft_max(is_partner, o.margin + distance, distance - o.margin) +
                 soft_max(LogicalNot(is_same), 1 + o.margin - distance, 1 - o.margin - distance));
    return loss.WithMask(loss > 0);
  };
}

Function Tversky(OptionList& options) {
  losses::TverskyOptions o;
  options("alpha", o.alpha)("beta", o.beta)("axis", o.axis);
  if (ReadRevised(options)) std::swap(o.alpha, o.beta);
  return [o](const Tensor& y, const Tensor& p) {
    training::CheckComparable(y, p);
    const Tensor common = Sum(y * p, o.axis);
    const Tensor missed = Sum(y * (1 - p), o.axis);
    const Tensor added = Sum((1 - y) * p, o.axis);
    return 1 - common / (common + o.alpha * missed + o.beta * added + kEpsilon);
  };
}

auto& Losses() {
  static training::Catalog<std::function<Function(OptionList&)>> catalog(
      "loss", {
                  {"BinaryCrossentropy", BinaryCrossentropy},
                  {"BinaryFocalCrossentropy", BinaryFocalCrossentropy},
                  {"CategoricalCrossentropy", CategoricalCrossentropy},
                  {"CategoricalFocalCrossentropy", CategoricalFocalCrossentropy},
                  {"CategoricalGeneralizedCrossEntropy", GeneralizedCrossEntropy},
                  {"CategoricalHinge", CategoricalHinge},
                  {"Circle", Circle},
                  {"CosineSimilarity", CosineSimilarity},
                  {"crossentropy", CrossentropyByShape},
                  {"Dice", Dice},
                  {"Hinge", Pointwise<Hinge>},
                  {"Huber", Huber},
                  {"KLDivergence", KLDivergence},
                  {"LogCosh", Pointwise<LogCosh>},
                  {"MeanAbsoluteError", Pointwise<AbsoluteError>},
                  {"MeanAbsolutePercentageError", Pointwise<PercentageError>},
                  {"MeanSquaredError", Pointwise<SquaredError>},
                  {"MeanSquaredLogarithmicError", Pointwise<SquaredLogError>},
                  {"Poisson", Pointwise<Poisson>},
                  {"SparseCategoricalCrossentropy", SparseCategoricalCrossentropy},
                  {"SparseCategoricalFocalCrossentropy", SparseCategoricalFocalCrossentropy},
                  {"SquaredHinge", Pointwise<SquaredHinge>},
                  {"Tversky", Tversky},
              });
  return catalog;
}

template <typename Options>
Loss Create(const char* class_name, const Options& options, Config config = {}) {
  config.Set("reduction", options.reduction);
  if constexpr (requires { options.from_logits; }) config.Set("from_logits", options.from_logits);
  if constexpr (requires { options.axis; }) config.Set("axis", options.axis);
  if constexpr (requires { options.label_smoothing; }) {
    config.Set("label_smoothing", options.label_smoothing);
  }
  return Loss(Config{{"class_name", class_name}, {"config", std::move(config)}});
}

}  // namespace

Loss::Loss(const Config& identifier) {
  if (identifier.is_null()) return;
  const training::Identifier parts(identifier);
  const auto entry = Losses().Find(parts);
  Config recorded;
  try {
    OptionList options(&parts.options, &recorded);
    if (parts.options.Has("reduction") && parts.options["reduction"].is_null()) reduction_ = "none";
    options("reduction", reduction_);
    options.Require(reduction_ == "sum_over_batch_size" || reduction_ == "mean" ||
                        reduction_ == "mean_with_sample_weight" || reduction_ == "sum" ||
                        reduction_ == "none",
                    "reduction must be \"sum_over_batch_size\", \"mean\", "
                    "\"mean_with_sample_weight\", \"sum\" or \"none\"");
    function_ = entry.factory(options);
    options.Ignore("name").Ignore("dtype").RefuseOthers();
  } catch (const Error& cause) {
    throw Error(fmt::format("Loss \"{}\": {}", parts.name, cause.what()));
  }
  const bool is_class = entry.is_built_in && entry.name != "crossentropy";
  config_ = is_class ? training::Serialize(entry.name, recorded, "keras.losses") : identifier;
}

void Loss::Register(const std::string& name, Function function) {
  Losses().Register(name, [function = std::move(function)](OptionList&) { return function; });
}

Tensor Loss::PerSample(const Tensor& y_true, const Tensor& y_pred) const {
  if (!function_) throw Error("An empty Loss was called.");
  const auto [y, p] = std::apply(training::MatchRanks, training::AsFloats(y_true, y_pred));
  return function_(y, p);
}

Tensor Loss::operator()(const Tensor& y_true, const Tensor& y_pred,
                        const Tensor& sample_weight) const {
  const Tensor values = PerSample(y_true, y_pred);
  const Tensor mask = training::CombineWeights(y_pred.mask(), values.mask());
  const Tensor combined = training::CombineWeights(mask, sample_weight);
  if (values.rank() == 0) return combined ? values * Mean(Cast(combined, values.dtype())) : values;

  const Tensor weight = combined ? training::Spread(combined, values) : Tensor();
  Tensor weighted = weight ? values * weight : values;
  if (reduction_ == "none") return weighted;
  if (reduction_ == "sum") return training::ShardedStep::ScaleSum(Sum(weighted));
  const bool by_weight = reduction_ == "mean_with_sample_weight" && weight;
  if (!by_weight && !mask) return Mean(weighted);
  const Tensor count = Sum(by_weight ? weight : training::Spread(mask, values));
  return DivideNoNan(Sum(weighted), training::ShardedStep::ScaleCount(count));
}

namespace losses {

Loss MeanSquaredError(const LossOptions& options) { return Create("MeanSquaredError", options); }
Loss MeanAbsoluteError(const LossOptions& options) { return Create("MeanAbsoluteError", options); }
Loss MeanAbsolutePercentageError(const LossOptions& options) {
  return Create("MeanAbsolutePercentageError", options);
}
Loss MeanSquaredLogarithmicError(const LossOptions& options) {
  return Create("MeanSquaredLogarithmicError", options);
}
Loss LogCosh(const LossOptions& options) { return Create("LogCosh", options); }
Loss Poisson(const LossOptions& options) { return Create("Poisson", options); }
Loss KLDivergence(const LossOptions& options) { return Create("KLDivergence", options); }
Loss Hinge(const LossOptions& options) { return Create("Hinge", options); }
Loss SquaredHinge(const LossOptions& options) { return Create("SquaredHinge", options); }
Loss CategoricalHinge(const LossOptions& options) { return Create("CategoricalHinge", options); }
Loss Huber(const HuberOptions& options) {
  return Create("Huber", options, {{"delta", options.delta}});
}
Loss CosineSimilarity(const CosineSimilarityOptions& options) {
  return Create("CosineSimilarity", options);
}
Loss BinaryCrossentropy(const CrossentropyOptions& options) {
  return Create("BinaryCrossentropy", options);
}
Loss CategoricalCrossentropy(const CrossentropyOptions& options) {
  return Create("CategoricalCrossentropy", options);
}
Loss SparseCategoricalCrossentropy(const SparseCrossentropyOptions& options) {
  return Create("SparseCategoricalCrossentropy", options, {{"ignore_class", options.ignore_class}});
}
Loss CategoricalGeneralizedCrossEntropy(const GeneralizedOptions& options) {
  return Create("CategoricalGeneralizedCrossEntropy", options, {{"q", options.q}});
}
Loss Circle(const CircleOptions& options) {
  return Create("Circle", options,
                {{"gamma", options.gamma},
                 {"margin", options.margin},
                 {"remove_diagonal", options.remove_diagonal}});
}
Loss Dice(const DiceOptions& options) { return Create("Dice", options); }
Loss Tversky(const TverskyOptions& options) {
  return Create("Tversky", options, {{"alpha", options.alpha}, {"beta", options.beta}});
}
Loss BinaryFocalCrossentropy(const BinaryFocalOptions& options) {
  return Create("BinaryFocalCrossentropy", options,
                {{"apply_class_balancing", options.apply_class_balancing},
                 {"alpha", options.alpha},
                 {"gamma", options.gamma}});
}
Loss CategoricalFocalCrossentropy(const CategoricalFocalOptions& options) {
  return Create("CategoricalFocalCrossentropy", options,
                {{"alpha", options.alpha}, {"gamma", options.gamma}});
}
Loss SparseCategoricalFocalCrossentropy(const SparseFocalOptions& options) {
  const std::vector<double>& alpha = options.alpha;
  return Create("SparseCategoricalFocalCrossentropy", options,
                {{"alpha", alpha.size() == 1 ? Config(alpha[0]) : Config(alpha)},
                 {"gamma", options.gamma},
                 {"ignore_class", options.ignore_class}});
}

}  // namespace losses
}  // namespace kerf
