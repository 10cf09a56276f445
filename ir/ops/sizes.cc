// Ops between sizes and numbers: `size` reads a size, and `range` computes one.
#include <algorithm>
#include <numeric>

#include "ir/interpreter.h"
#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

Types InferSize(const Instruction& /*size*/, const Types& /*declared*/) {
  return {{DType::kInt64}};
}

Arrays EvaluateSize(const Instruction& size, const Arrays& /*operands*/) {
  return {Array({}, {size.as<Measure>().size.most()})};
}

Types InferRange(const Instruction& range, const Types& declared) {
  Require(range.operands[0].type() == Type{DType::kInt64}, "the count must be an i64 scalar");
  const Sizes sizes = OnlyDeclared(declared).sizes();
  Require(sizes.size() == 1 && sizes[0].symbol() && sizes[0].most() <= INT32_MAX,
          "its result's one size must be a symbol that fits int32");
  return {Type::Of(DType::kInt32, sizes)};
}

// The only op whose arrays have sizes that its types do not state.
Arrays EvaluateRange(const Instruction& range, const Arrays& operands) {
  const Dim size = range.result().size(0);
  const int64_t count = std::max<int64_t>(operands[0].values<int64_t>()[0], 0);
  const Bindings computed = {{size.symbol().value_or(""), count}};
  const auto message = [&](const std::string& fault) {
    return fmt::format("In {:?}: a size that depends on values is {}, {}.", range.scope, count,
                       fault);
  };
  if (count > size.most())
    throw BoundExceeded(message(fmt::format("and its bound is {}", size.most())), computed);
  for (const Dim& slack : range.as<Counting>().slacks) {
    if (!Condition{slack}.Holds(computed))
      throw Error(message("which does not fit where it is used"));
  }
  Array numbers = Array::Uninitialized({count}, DType::kInt32);
  std::iota(numbers.data<int32_t>(), numbers.data<int32_t>() + count, 0);
  return {numbers};
}

}  // namespace

Definitions SizeOps() {
  return {
      {.op = Op::kSize,
       .name = "size",
       .traits = kRunsInLoop,
       .attributes = Measure(),
       .infer = InferSize,
       .evaluate = EvaluateSize},
      {.op = Op::kRange,
       .name = "range",
       .operands = {1},
       .traits = kMayFail,
       .attributes = Counting(),
       .infer = InferRange,
       .evaluate = EvaluateRange},
  };
}

}  // namespace kerf::ir
