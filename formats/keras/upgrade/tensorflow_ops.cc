#include "formats/keras/upgrade/tensorflow_ops.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/keras/upgrade/tensorflow_call.h"

namespace kerf::formats {
namespace {

using Call = TensorFlowCall;
using List = Config::List;
using Name = std::string_view;

constexpr std::string_view kUntranslatedPrefix = "tf.";

// Arithmetic.

void Typed(Call& call, Name name) {
  call.Only("optimize", true);
  call.Apply(name, call.Operand("x"), {{"dtype", call.Constant("dtype", nullptr)}});
}

void SquaredDifference(Call& call, Name /*name*/) {
  call.Apply("Square", call.Emit("Subtract", call.PositionalOperands()));
}

void MultiplyNoNan(Call& call, Name name) {
  const List x = call.PositionalOperands();
  call.Emit("Where", {call.Emit("Equal", {x[1], 0}), 0, call.Emit(name, x)});
}

void AddN(Call& call, Name /*name*/) {
  const List terms = call.Operands("inputs");
  Config sum = terms.empty() ? Config(0) : terms[0];
  if (terms.size() < 2) call.Emit("Add", {sum, 0});
  for (size_t i = 1; i < terms.size(); ++i) sum = call.Emit("Add", {sum, terms[i]});
}

void BiasAdd(Call& call, Name name) {
  call.Only("data_format", "NHWC");
  SameOperands(call, name);
}

void ClipByValue(Call& call, Name /*name*/) {
  const List x = call.PositionalOperands();
  call.Emit("Maximum", {call.Emit("Minimum", {x[0], x[2]}), x[1]});
}

void LeakyRelu(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"negative_slope", call.Constant("alpha", 0.2)}});
}

void Gelu(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"approximate", call.Flag("approximate")}});
}

void Silu(Call& call, Name name) {
  call.Only("beta", 1);
  SameOperands(call, name);
}

void Softmax(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"axis", call.Constant("axis", -1)}});
}

void Matmul(Call& call, Name name) {
  const auto operand = [&](const std::string& side) {
    const Config x = call.Operand(side);
    const bool adjoint = call.Flag("adjoint_" + side);
    const bool swapped = call.Flag("transpose_" + side) || adjoint;
    return swapped ? call.Apply("Swapaxes", x, {{"axis1", -1}, {"axis2", -2}}) : x;
  };
  call.Emit(name, {operand("a"), operand("b")});
}

void Tensordot(Call& call, Name name) {
  call.Emit(name, call.PositionalOperands(), {{"axes", call.Constant("axes")}});
}

void Einsum(Call& call, Name name) {
  call.Emit(name, call.Operands("inputs"), {{"subscripts", call.Constant("equation")}});
}

// Keras 2 stores a call's arguments by name, and those of tf.einsum have none.
void EinsumWithoutOperands(Call& /*call*/, Name /*name*/) {
  throw Error(
      "Keras 2 left its operands out of the file, and cannot open it either. Build the model with "
      "tf.matmul or EinsumDense in its place, and save it again.");
}

// Reductions.

Config Extent(Call& call) {
  return {{"axis", call.Constant("axis", nullptr)}, {"keepdims", call.Flag("keepdims")}};
}

void Reduce(Call& call, Name name) { call.Apply(name, call.Operand("x"), Extent(call)); }

void Norm(Call& call, Name /*name*/) {
  const Config order = call.Constant("ord", "euclidean");
  const Config x = call.Operand("x");
  const Config extent = Extent(call);
  const bool is_vector = !extent["axis"].is_list();
  if (order == "euclidean" || order == "fro" || (order == 2 && is_vector)) {
    call.Apply("Sqrt", call.Apply("Sum", call.Apply("Square", x), extent));
  } else if (order == 1 && is_vector) {
    call.Apply("Sum", call.Apply("Absolute", x), extent);
  } else {
    throw Error(fmt::format("Kerf does not translate its argument \"ord\" = {}.", order.ToJson()));
  }
}

void L2Normalize(Call& call, Name /*name*/) {
  const Config x = call.Operand("x");
  const Config squares = call.Apply("Sum", call.Apply("Square", x),
                                    {{"axis", call.Constant("axis", nullptr)}, {"keepdims", true}});
  const Config bounded = call.Emit("Maximum", {squares, call.Constant("epsilon", 1e-12)});
  call.Emit("Multiply", {x, call.Apply("Rsqrt", bounded)});
}

void ArgExtreme(Call& call, Name name) {
  call.Take("output_type");  // Keras's indices are int32.
  call.Apply(name, call.Operand("x"), {{"axis", call.Constant("axis", 0)}});
}

void TopK(Call& call, Name name) {
  for (const Name idle : Words("sorted index_type Tk")) call.Take(idle);
  call.Apply(name, call.Operand("x"), {{"k", call.Constant("k", 1)}});
}

void Cumsum(Call& call, Name name) {
  const Config axis = {{"axis", call.Constant("axis", 0)}};
  const bool reverse = call.Flag("reverse");
  const Config x = call.Operand("x");
  Config sums = call.Apply(name, reverse ? call.Apply("Flip", x, axis) : x, axis);
  if (reverse) sums = call.Apply("Flip", sums, axis);
  call.Only("exclusive", false);
  if (name == "Cumsum" && call.Flag("exclusive")) call.Emit("Subtract", {sums, x});
}

// Negating, unlike reversing, keeps ties in their order.
void Sort(Call& call, Name name) {
  call.Take("stable");
  const bool descends = call.Constant("direction", "ASCENDING") == "DESCENDING";
  const Config x = descends ? call.Apply("Negative", call.Operand("x")) : call.Operand("x");
  const Config sorted = call.Apply(name, x, {{"axis", call.Constant("axis", -1)}});
  if (descends && name == "Sort") call.Apply("Negative", sorted);
}

void CountNonzero(Call& call, Name name) {
  const Config count =
      call.Apply(name, call.Emit("NotEqual", {call.Operand("x"), 0}), Extent(call));
  call.Apply("Cast", count, {{"dtype", call.Constant("dtype", "int64")}});
}

void Moments(Call& call, Name name) {
  call.Apply(name, call.Operand("x"),
             {{"axes", call.Constant("axes")}, {"keepdims", call.Flag("keepdims")}});
}

// clang-format off
constexpr TensorFlowRule kRules[] = {
  {"cast Cast",                          "Cast",         "x", Typed},
  {"zeros_like ZerosLike",               "ZerosLike",    "x", Typed},
  {"ones_like OnesLike",                 "OnesLike",     "x", Typed},
  {"stop_gradient StopGradient",         "StopGradient"},

  {"abs Abs",                            "Absolute"},
  {"negative Neg",                       "Negative"},
  {"sign Sign",                          "Sign"},
  {"floor Floor",                        "Floor"},
  {"ceil Ceil",                          "Ceil"},
  {"round rint Round Rint",              "Round"},
  {"square Square",                      "Square"},
  {"sqrt Sqrt",                          "Sqrt"},
  {"rsqrt Rsqrt",                        "Rsqrt"},
  {"reciprocal Reciprocal",              "Reciprocal"},
  {"exp Exp",                            "Exp"},
  {"expm1 Expm1",                        "Expm1"},
  {"log Log",                            "Log"},
  {"log1p Log1p",                        "Log1p"},
  {"sin Sin",                            "Sin"},
  {"cos Cos",                            "Cos"},
  {"tan Tan",                            "Tan"},
  {"sinh Sinh",                          "Sinh"},
  {"cosh Cosh",                          "Cosh"},
  {"asin Asin",                          "Arcsin"},
  {"acos Acos",                          "Arccos"},
  {"atan Atan",                          "Arctan"},
  {"asinh Asinh",                        "Arcsinh"},
  {"acosh Acosh",                        "Arccosh"},
  {"atanh Atanh",                        "Arctanh"},
  {"erfc Erfc",                          "Erfc"},
  {"tanh Tanh",                          "Tanh"},
  {"erf Erf",                            "Erf"},
  {"is_nan IsNan",                       "Isnan"},
  {"is_inf IsInf",                       "Isinf"},
  {"is_finite IsFinite",                 "Isfinite"},
  {"logical_not LogicalNot",             "LogicalNot"},

  {"add Add AddV2",                      "Add",          "x y"},
  {"subtract Sub",                       "Subtract",     "x y"},
  {"multiply Mul",                       "Multiply",     "x y"},
  {"scalar_mul",                         "Multiply",     "scalar x"},
  {"divide truediv realdiv RealDiv",     "TrueDivide",   "x y"},
  {"floordiv floor_div FloorDiv",        "FloorDivide",  "x y"},
  {"divide_no_nan div_no_nan DivNoNan",  "DivideNoNan",  "x y"},
  {"floormod mod FloorMod",              "Mod",          "x y"},
  {"multiply_no_nan MulNoNan",           "Multiply",     "x y", MultiplyNoNan},
  {"pow Pow",                            "Power",        "x y"},
  {"atan2 Atan2",                        "Arctan2",      "y x"},
  {"maximum Maximum",                    "Maximum",      "x y"},
  {"minimum Minimum",                    "Minimum",      "x y"},
  {"equal Equal",                        "Equal",        "x y"},
  {"eq",                                 "Equal",        "self other"},
  {"not_equal NotEqual",                 "NotEqual",     "x y"},
  {"ne",                                 "NotEqual",     "self other"},
  {"less Less",                          "Less",         "x y"},
  {"less_equal LessEqual",               "LessEqual",    "x y"},
  {"greater Greater",                    "Greater",      "x y"},
  {"greater_equal GreaterEqual",         "GreaterEqual", "x y"},
  {"logical_and LogicalAnd",             "LogicalAnd",   "x y"},
  {"logical_or LogicalOr",               "LogicalOr",    "x y"},
  {"logical_xor",                        "LogicalXor",   "x y"},
  {"where where_v2 SelectV2",            "Where",        "condition x y"},
  {"bias_add BiasAdd",                   "Add",          "value bias", BiasAdd},
  {"add_n AddN",                         "",             "inputs*", AddN},
  {"squared_difference SquaredDifference", "",           "x y", SquaredDifference},
  {"clip_by_value ClipByValue",          "",             "t clip_value_min clip_value_max", ClipByValue},
  {"matmul MatMul BatchMatMul BatchMatMulV2", "Matmul",  "a b", Matmul},
  {"tensordot",                          "Tensordot",    "a b", Tensordot},
  {"Einsum",                             "Einsum",       "inputs*", Einsum},
  {"einsum",                             "",             "equation", EinsumWithoutOperands},

  {"relu Relu",                          "Relu"},
  {"relu6 Relu6",                        "Relu6"},
  {"elu Elu",                            "Elu"},
  {"selu Selu",                          "Selu"},
  {"sigmoid Sigmoid",                    "Sigmoid"},
  {"log_sigmoid",                        "LogSigmoid"},
  {"softplus Softplus",                  "Softplus"},
  {"softsign Softsign",                  "Softsign"},
  {"leaky_relu LeakyRelu",               "LeakyRelu",    "x", LeakyRelu},
  {"gelu",                               "Gelu",         "x", Gelu},
  {"silu swish",                         "Silu",         "x", Silu},
  {"softmax Softmax",                    "Softmax",      "x", Softmax},
  {"log_softmax LogSoftmax",             "LogSoftmax",   "x", Softmax},

  {"reduce_sum Sum",                     "Sum",          "x axis", Reduce},
  {"reduce_prod Prod",                   "Prod",         "x axis", Reduce},
  {"reduce_mean Mean",                   "Mean",         "x axis", Reduce},
  {"reduce_max Max",                     "Max",          "x axis", Reduce},
  {"reduce_min Min",                     "Min",          "x axis", Reduce},
  {"reduce_any Any",                     "Any",          "x axis", Reduce},
  {"reduce_all All",                     "All",          "x axis", Reduce},
  {"reduce_variance",                    "Var",          "x", Reduce},
  {"reduce_std",                         "Std",          "x", Reduce},
  {"reduce_logsumexp",                   "Logsumexp",    "x", Reduce},
  {"norm reduce_euclidean_norm",         "",             "x", Norm},
  {"l2_normalize",                       "",             "x", L2Normalize},
  {"argmax ArgMax",                      "Argmax",       "x axis", ArgExtreme},
  {"argmin ArgMin",                      "Argmin",       "x axis", ArgExtreme},
  {"top_k TopKV2",                       "TopK",         "x k", TopK},
  {"cumsum Cumsum",                      "Cumsum",       "x axis", Cumsum},
  {"cumprod Cumprod",                    "Cumprod",      "x axis", Cumsum},
  {"sort",                               "Sort",         "x", Sort},
  {"argsort",                            "Argsort",      "x", Sort},
  {"count_nonzero",                      "Sum",          "x", CountNonzero},
  {"moments",                            "Moments",      "x", Moments},
};
// clang-format on

const TensorFlowRule* FindRule(std::string_view function) {
  // These two mean something else than their namesakes of TensorFlow 2.
  if (IsOneOf(function, "compat.v1.where compat.v1.image.resize")) return nullptr;
  for (const std::string_view prefix : Words("compat.v1. math. nn. linalg. __operators__.")) {
    if (function.starts_with(prefix)) function.remove_prefix(prefix.size());
  }
  for (const auto rules : {std::span<const TensorFlowRule>(kRules), MovementRules()}) {
    for (const TensorFlowRule& rule : rules) {
      if (IsOneOf(function, rule.functions)) return &rule;
    }
  }
  return nullptr;
}

}  // namespace

bool IsTensorFlowOp(const Config& layer) {
  return IsOneOf(ClassOf(layer), "TFOpLambda SlicingOpLambda TensorFlowOpLayer");
}

bool IsUntranslated(const Config& layer) { return ClassOf(layer).starts_with(kUntranslatedPrefix); }

void TranslateTensorFlowOp(const Config& layer, const std::function<std::string()>& fresh_name,
                           Config::List& layers, Warnings& warnings) {
  const std::string name = NameOf(layer);
  const std::string function = Call::FunctionOf(layer);
  if (const TensorFlowRule* rule = FindRule(function)) {
    const size_t count = layers.size();
    try {
      Call call(layer, rule->parameters, fresh_name, layers);
      rule->translate(call, rule->operation);
      call.CheckAllUsed();
      layers.back().Set("name", name);
      OptionsOf(layers.back()).Set("name", name);
      return;
    } catch (const Error& cause) {
      layers.resize(count);
      warnings.push_back(fmt::format("Layer \"{}\" (tf.{}) has no equal in Keras 3. {}", name,
                                     function, cause.what()));
    }
  }
  layers.push_back({{"class_name", fmt::format("{}{}", kUntranslatedPrefix, function)},
                    {"config", {{"name", name}}},
                    {"name", name},
                    {"inbound_nodes", layer["inbound_nodes"]}});
}

}  // namespace kerf::formats
