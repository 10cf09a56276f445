// The IR's operations, and the attributes that parameterise them. docs/ir.md describes each.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/type.h"
#include "kerf/ir/array.h"

namespace kerf::ir {

enum class Op : uint8_t {
  // ops/elementwise.cc
  kNeg,
  kAbs,
  kSign,
  kFloor,
  kCeil,
  kRound,
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kSigmoid,
  kErf,
  kErfc,
  kSin,
  kCos,
  kRelu,
  kRelu6,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kRem,
  kPow,
  kAtan2,
  kMax,
  kMin,
  kAnd,
  kOr,
  kXor,
  kShiftRight,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kSelect,
  kConvert,

  // ops/movement.cc
  kConstant,
  kIota,
  kReshape,
  kReorder,
  kCopy,
  kBroadcast,
  kTranspose,
  kReverse,
  kSlice,
  kPad,
  kConcatenate,
  kGather,
  kScatterAdd,

  // ops/reduction.cc
  kReduceSum,
  kReduceProd,
  kReduceMax,
  kReduceMin,
  kDot,

  // ops/window.cc
  kConv,
  kConvInputGrad,
  kConvKernelGrad,
  kMaxPool,
  kMaxPoolGrad,
  kAvgPool,
  kAvgPoolGrad,

  // ops/winograd.cc
  kWinogradConv,

  // ops/composite.cc
  kSilu,
  kGelu,
  kGeluTanh,
  kSoftmax,
  kLogSoftmax,
  kNormalize,
  kRandomUniform,

  // ops/structure.cc
  kStopGradient,
  kCustomGradient,
  kGradient,
  kCheck,
  kHostCall,
  kScan,
  kFusion,
  kPrepare,
};
inline constexpr int kOpCount = static_cast<int>(Op::kPrepare) + 1;

// C++ that runs in the middle of a program. It may throw: the run then fails with the message.
using HostFunction = std::function<std::vector<Array>(std::span<const Array>)>;

// An op takes those that its definition names, and the rest stay empty. Where the result's type
// says all (reshape, convert), there is no attribute.
struct Attributes {
  Dims axes;
  Dims start, limit;
  Dims window, strides, dilations;
  Dims low, high;  // Padding.
  Dims lhs_batch, rhs_batch, lhs_contract, rhs_contract;
  int64_t carries = 0, length = 0, backwards = 0;
  double epsilon = 0;
  std::optional<Array> value;
  std::string name;
  std::shared_ptr<const HostFunction> host;  // The one attribute that has no text form.

  // What the back half of the pipeline decides.
  std::string kernel;   // "<target> <implementation>"
  Dims in_place;        // The operands that a result of the same size may overwrite.
  int64_t tasks = 0;    // Of a scan without carries: how many threads share its steps out.
  int64_t scratch = 0;  // Bytes.
  Dims offsets;         // In the arena: each result's (-1 if it lies outside), then the scratch's.
};

// Calls `visit(name, field)` for each attribute with a `name=value` text form.
template <typename MaybeConstAttributes, typename Visitor>
void ForEachAttribute(MaybeConstAttributes& attributes, Visitor visit) {
  visit("axes", attributes.axes);
  visit("start", attributes.start);
  visit("limit", attributes.limit);
  visit("window", attributes.window);
  visit("strides", attributes.strides);
  visit("dilations", attributes.dilations);
  visit("low", attributes.low);
  visit("high", attributes.high);
  visit("lhs_batch", attributes.lhs_batch);
  visit("rhs_batch", attributes.rhs_batch);
  visit("lhs_contract", attributes.lhs_contract);
  visit("rhs_contract", attributes.rhs_contract);
  visit("carries", attributes.carries);
  visit("length", attributes.length);
  visit("backwards", attributes.backwards);
  visit("epsilon", attributes.epsilon);
  visit("name", attributes.name);
  visit("kernel", attributes.kernel);
  visit("in_place", attributes.in_place);
  visit("tasks", attributes.tasks);
  visit("scratch", attributes.scratch);
  visit("offsets", attributes.offsets);
}

std::string_view Name(Op op);
std::optional<Op> ParseOp(std::string_view name);

inline bool IsElementwise(Op op) { return op <= Op::kConvert; }
inline bool IsReduction(Op op) { return op >= Op::kReduceSum && op <= Op::kReduceMin; }
inline bool IsPool(Op op) { return op == Op::kMaxPool || op == Op::kAvgPool; }
// Whether a kernel is built round it: it reads each element of an operand many times.
inline bool IsAnchor(Op op) { return op >= Op::kDot && op <= Op::kWinogradConv; }
inline bool IsComposite(Op op) { return op >= Op::kSilu && op <= Op::kRandomUniform; }

// Whether each element of the result depends on the operands' elements at its own index alone.
inline bool IsPointwise(Op op) {
  return IsElementwise(op) || (op >= Op::kSilu && op <= Op::kGeluTanh);
}

}  // namespace kerf::ir
