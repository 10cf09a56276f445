// The IR's operations, and their traits. Each has one record in ops/, and docs/ir.md describes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kerf::ir {

// The order means nothing.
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
  kTan,
  kSinh,
  kCosh,
  kAsin,
  kAcos,
  kAtan,
  kAsinh,
  kAcosh,
  kAtanh,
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
  kShiftLeft,
  kShiftRight,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kSelect,
  kConvert,
  kBitcast,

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

  // ops/indexing.cc
  kGather,
  kScatterSet,
  kScatterAdd,
  kScatterMul,
  kScatterMax,
  kScatterMin,
  kDynamicSlice,
  kUpdateSlice,

  // ops/sequence.cc
  kArgsort,
  kCumsum,
  kCumprod,

  // ops/strings.cc
  kHash,
  kTokenize,
  kSubstring,

  // ops/fourier.cc
  kRfft,
  kIrfft,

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

  // ops/attention.cc
  kAttention,
  kAttentionGrad,
  // ops/sizes.cc
  kSize,
  kRange,
  // ops/structure.cc
  kStopGradient,
  kCustomGradient,
  kGradient,
  kCheck,
  kHostCall,
  kFusion,
  kPrepare,

  // ops/control_flow.cc
  kScan,
  kMap,
  kParallel,
  kWhile,
  kIf,
};

// What passes and kernels may assume of an op.
enum Trait : uint32_t {
  // Each element of the result depends on the operands' elements at its own index alone.
  kPointwise = 1 << 0,
  // It is pointwise, and has code of its own.
  kElementwise = 1 << 1,
  // Computing an element again takes less time than fetching it.
  kCheap = 1 << 2,
  // Such as sqrt or tanh: a long chain of instructions, each of which waits for the last.
  kTranscendental = 1 << 3,
  // It means its expansion into simpler ops.
  kComposite = 1 << 4,
  // Each element is the one of the first operand that its index map gives.
  kView = 1 << 5,
  kReduction = 1 << 6,
  // It reads each element of an operand many times, so a kernel is built round it.
  kAnchor = 1 << 7,
  kPool = 1 << 8,
  // Fused loops can compute it.
  kRunsInLoop = 1 << 9,
  // It takes several loop nests, or stores that collide, and so ends a fusion and shares no loop.
  kOwnsLoops = 1 << 10,
  // Only its attributes tie it to an order of axes.
  kCommutesWithTranspose = 1 << 11,
  kReadsAnyLayout = 1 << 12,
  // It may end the run with an error.
  kMayFail = 1 << 13,
  // It runs its regions as it decides. They have a parameter for each operand.
  kControlFlow = 1 << 14,
  // It computes with its operands' values, and does not just move, choose or convert them.
  kArithmetic = 1 << 15,
  // It sums products of its two operands, in a type that its result states.
  kProduct = 1 << 16,
  // Its result is its first operand but for some elements, and so may take that one's place.
  kUpdatesFirstOperand = 1 << 17,
  kScatter = 1 << 18,
  // Its kernel is a function of codegen/routines.
  kRoutine = 1 << 19,
  // Its code calls the C library's function of the same name, for one element after another.
  kCallsLibm = 1 << 20,
  // Attention or its gradient, whose kernel reads operands where they lie, through views.
  kAttends = 1 << 21,
};

bool Has(Op op, Trait trait);

inline bool IsPointwise(Op op) { return Has(op, kPointwise); }
inline bool IsElementwise(Op op) { return Has(op, kElementwise); }
inline bool IsCheap(Op op) { return Has(op, kCheap); }
inline bool IsTranscendental(Op op) { return Has(op, kTranscendental); }
inline bool IsComposite(Op op) { return Has(op, kComposite); }
inline bool IsReduction(Op op) { return Has(op, kReduction); }
inline bool IsAnchor(Op op) { return Has(op, kAnchor); }
inline bool IsPool(Op op) { return Has(op, kPool); }
inline bool IsControlFlow(Op op) { return Has(op, kControlFlow); }

std::string_view Name(Op op);
std::optional<Op> ParseOp(std::string_view name);
std::vector<Op> AllOps();

}  // namespace kerf::ir
