#include "kerf/layers/regularizers.h"

#include "graph/naming.h"
#include "layers/builtin.h"

namespace kerf {
namespace {

using Function = Regularizer::Function;

Function Penalty(double l1, double l2) {
  return [=](const Tensor& x) {
    if (l1 == 0) return l2 * Sum(Square(x));
    return l2 == 0 ? l1 * Sum(Abs(x)) : l1 * Sum(Abs(x)) + l2 * Sum(Square(x));
  };
}

double Read(OptionList& options, std::string_view key, double value) {
  options(key, value);
  return value;
}

Function ReadOrthogonal(OptionList& options) {
  const double factor = Read(options, "factor", 0.01);
  std::string mode = "rows";
  options("mode", mode)
      .Require(mode == "rows" || mode == "columns", R"(mode must be "rows" or "columns")");
  return [=](const Tensor& matrix) {
    const Tensor vectors = Normalize(mode == "rows" ? matrix : Transpose(matrix));
    const int64_t count = vectors.shape(0);
    const Tensor cosines = Einsum("ik,jk->ij", {vectors, vectors});
    const Tensor diagonal = Equal(ExpandDims(Arange(count), 1), Arange(count));
    return factor * Sum(Where(diagonal, 0, Abs(cosines))) / (count * (count - 1));
  };
}

// Rescales the weights so that each norm becomes `wanted(norm)`.
Function Renormalize(OptionList& options, std::function<Tensor(const Tensor&)> wanted) {
  Ints axes = 0;
  layers::DescribeAxes(options, "axis", axes);
  return [axes, wanted = std::move(wanted)](const Tensor& weights) {
    const Tensor norms = Sqrt(Sum(Square(weights), axes, kKeepDims));
    return weights * (wanted(norms) / (norms + layers::kEpsilon));
  };
}

bool RegisterRegularizers() {
  const graph::BuiltInScope scope;
  Regularizer::RegisterClass(
      "L1", [](OptionList& options) { return Penalty(Read(options, "l1", 0.01), 0); });
  Regularizer::RegisterClass(
      "L2", [](OptionList& options) { return Penalty(0, Read(options, "l2", 0.01)); });
  Regularizer::RegisterClass("L1L2",
                             [](OptionList& options) {
                               const double l1 = Read(options, "l1", 0);
                               return Penalty(l1, Read(options, "l2", 0));
                             },
                             {"l1_l2"});
  Regularizer::RegisterClass("OrthogonalRegularizer", ReadOrthogonal);
  return true;
}

bool RegisterConstraints() {
  const graph::BuiltInScope scope;
  Constraint::RegisterClass("NonNeg", [](OptionList&) { return Relu; });
  Constraint::RegisterClass("UnitNorm", [](OptionList& options) {
    return Renormalize(options, [](const Tensor&) { return 1; });
  });
  Constraint::RegisterClass("MaxNorm", [](OptionList& options) {
    const double most = Read(options, "max_value", 2);
    return Renormalize(options, [=](const Tensor& norms) { return Minimum(norms, most); });
  });
  Constraint::RegisterClass("MinMaxNorm", [](OptionList& options) {
    const double least = Read(options, "min_value", 0);
    const double most = Read(options, "max_value", 1);
    const double rate = Read(options, "rate", 1);
    return Renormalize(options, [=](const Tensor& norms) {
      return rate * Clip(norms, least, most) + (1 - rate) * norms;
    });
  });
  return true;
}

const bool kRegistered = RegisterRegularizers() && RegisterConstraints();

}  // namespace

namespace regularizers {

Regularizer L1(double l1) { return {"L1", {{"l1", l1}}}; }
Regularizer L2(double l2) { return {"L2", {{"l2", l2}}}; }
Regularizer L1L2(double l1, double l2) { return {"L1L2", {{"l1", l1}, {"l2", l2}}}; }

Regularizer Orthogonal(double factor, const std::string& mode) {
  return {"OrthogonalRegularizer", {{"factor", factor}, {"mode", mode}}};
}

}  // namespace regularizers

namespace constraints {

Constraint NonNeg() { return "NonNeg"; }
Constraint UnitNorm(const Ints& axis) { return {"UnitNorm", {{"axis", axis}}}; }

Constraint MaxNorm(double max_value, const Ints& axis) {
  return {"MaxNorm", {{"max_value", max_value}, {"axis", axis}}};
}

Constraint MinMaxNorm(double min_value, double max_value, double rate, const Ints& axis) {
  return {"MinMaxNorm",
          {{"min_value", min_value}, {"max_value", max_value}, {"rate", rate}, {"axis", axis}}};
}

}  // namespace constraints
}  // namespace kerf
