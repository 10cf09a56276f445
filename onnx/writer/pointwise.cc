// Elementwise ops, reductions, and ops along one axis. They take their operands as those are held.
#include <algorithm>

#include "onnx/writer/translator.h"

namespace kerf::onnx {
namespace {

using ir::Dims, ir::Instruction, ir::Op, ir::Value;

const char* OperatorFor(Op op) {
  // clang-format off
  static const std::map<Op, const char*> kOperators = {
    {Op::kNeg, "Neg"},     {Op::kAbs, "Abs"},     {Op::kSign, "Sign"},   {Op::kFloor, "Floor"},
    {Op::kCeil, "Ceil"},   {Op::kRound, "Round"}, {Op::kSqrt, "Sqrt"},   {Op::kExp, "Exp"},
    {Op::kLog, "Log"},     {Op::kTanh, "Tanh"},   {Op::kErf, "Erf"},     {Op::kSigmoid, "Sigmoid"},
    {Op::kSin, "Sin"},     {Op::kCos, "Cos"},     {Op::kTan, "Tan"},     {Op::kSinh, "Sinh"},
    {Op::kCosh, "Cosh"},   {Op::kAsin, "Asin"},   {Op::kAcos, "Acos"},   {Op::kAtan, "Atan"},
    {Op::kAsinh, "Asinh"}, {Op::kAcosh, "Acosh"}, {Op::kAtanh, "Atanh"}, {Op::kRelu, "Relu"},
    {Op::kAdd, "Add"},     {Op::kSub, "Sub"},     {Op::kMul, "Mul"},     {Op::kDiv, "Div"},
    {Op::kPow, "Pow"},     {Op::kMax, "Max"},     {Op::kMin, "Min"},     {Op::kAnd, "And"},
    {Op::kOr, "Or"},       {Op::kXor, "Xor"},     {Op::kEqual, "Equal"}, {Op::kLess, "Less"},
    {Op::kGelu, "Gelu"},   {Op::kSelect, "Where"},                       {Op::kLessEqual, "LessOrEqual"},
    {Op::kReduceSum, "ReduceSum"},   {Op::kReduceProd, "ReduceProd"},
    {Op::kReduceMax, "ReduceMax"},   {Op::kReduceMin, "ReduceMin"},
    {Op::kSoftmax, "Softmax"},       {Op::kLogSoftmax, "LogSoftmax"},
  };
  // clang-format on
  const auto found = kOperators.find(op);
  return found != kOperators.end() ? found->second : nullptr;
}

// "" if ONNX has nothing for it.
Name Formula(GraphBuilder& graph, const Instruction& op, const Names& x) {
  const DType dtype = op.result().dtype();
  switch (op.op) {
    case Op::kRsqrt:
      return graph.Add("Reciprocal", {graph.Add("Sqrt", x)});
    case Op::kRelu6:
      return graph.Add("Clip", {x[0], graph.Number(0, dtype), graph.Number(6, dtype)});
    case Op::kSilu:
      return graph.Add("Mul", {x[0], graph.Add("Sigmoid", x)});
    case Op::kGeluTanh:
      return graph.Add("Gelu", x, {{"approximate", "tanh"}});
    case Op::kRem:
      return graph.Add("Mod", x, {{"fmod", int64_t{1}}});
    case Op::kNotEqual:
      return graph.Add("Not", {graph.Add("Equal", x)});
    case Op::kShiftLeft:
      return graph.Add("BitShift", x, {{"direction", "LEFT"}});
    case Op::kShiftRight:
      return graph.Add("BitShift", x, {{"direction", "RIGHT"}});
    case Op::kConvert:
      return graph.Cast(x[0], dtype);
    case Op::kBitcast:
      graph.RequireOpset(26);
      return graph.Add("BitCast", x, {{"to", formats::OnnxCode(dtype)}});
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
      return graph.Add(std::string(dtype == DType::kBool ? "" : "Bitwise") + OperatorFor(op.op), x);
    default:
      return OperatorFor(op.op) != nullptr ? graph.Add(OperatorFor(op.op), x) : "";
  }
}

Helds Elementwise(Translator& to, const Instruction& op) {
  const Value y = op.result();
  const Dims order = to.OrderFor(op.operands, y.rank());
  Names operands;
  for (const Value x : op.operands) operands.push_back(to.Compact(x, order));
  const Name name = Formula(to.graph, op, operands);
  if (name.empty()) return {};
  const bool is_whole = std::ranges::any_of(
      op.operands, [&](Value x) { return x.rank() == y.rank() && !x.ProducedBy(Op::kBroadcast); });
  return {{is_whole ? name
                    : to.graph.Add("Expand", {name, to.graph.SizeList(ir::Pick(y.sizes(), order))}),
           order}};
}

Helds Reduction(Translator& to, const Instruction& op) {
  const Held x = to.Find(op.operands[0]);
  if (op.axes().empty()) return {x};
  const Dims kept = ir::AxesBesides(std::ssize(x.order), op.axes());
  Dims order;
  for (const int64_t axis : x.order) {
    if (ir::Contains(kept, axis)) order.push_back(std::ranges::find(kept, axis) - kept.begin());
  }
  const Name axes = to.graph.List(ir::Sorted(ir::Pick(ir::InversePermutation(x.order), op.axes())));
  return {{to.graph.Add(OperatorFor(op.op), {x.name, axes}, {{"keepdims", int64_t{0}}}), order}};
}

}  // namespace

Helds WritePointwise(Translator& to, const Instruction& op) {
  if (IsPointwise(op.op)) return Elementwise(to, op);
  if (IsReduction(op.op)) return Reduction(to, op);
  if (op.op == Op::kSoftmax || op.op == Op::kLogSoftmax) {
    const Held x = to.Find(op.operands[0]);
    return {
        {to.graph.Add(OperatorFor(op.op), {x.name}, {{"axis", x.AxisOf(op.axes()[0])}}), x.order}};
  }
  if (op.op != Op::kCumsum) return {};
  const Held x = to.Find(op.operands[0]);
  const auto [axis, backwards] = op.as<ir::Running>();
  return {{to.graph.Add("CumSum", {x.name, to.graph.Scalar(x.AxisOf(axis))},
                        {{"reverse", int64_t{backwards}}}),
           x.order}};
}

}  // namespace kerf::onnx
