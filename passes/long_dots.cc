#include "passes/long_dots.h"

#include <algorithm>
#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "ir/widening.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Value;

// Equal terms are the worst case: so many keep nearly four digits, and a block over four.
constexpr int64_t kMostTerms = 1 << 15, kBlockTerms = 1 << 12;

// A weight's gradient has its terms across memory. Split-K takes that, and sums in blocks itself.
bool SumsAlongMemory(Value lhs, const Dims& summed) {
  int64_t last = lhs.rank() - 1;
  while (last > 0 && lhs.shape()[last] == 1) --last;
  return ir::Contains(summed, last);
}

// At most `most`. One that divides the size spares the operands their padding.
int64_t BlockFor(const ir::Dim& size, int64_t most) {
  for (int64_t block = most; size.constant() && block > most / 16; --block) {
    if (size.most() % block == 0) return block;
  }
  return most;
}

// The axis becomes two: the blocks, and the places in a block.
Value InBlocks(Value x, int64_t axis, int64_t block) {
  const ir::Dim count = CeilDivide(x.size(axis), block);
  ir::Sizes sizes = x.sizes(), padding(x.rank());
  padding[axis] = count * block - sizes[axis];
  if (padding[axis] != 0) x = Pad(x, ir::Sizes(x.rank()), padding, ScalarLike(x, 0));
  sizes[axis] = block;
  sizes.insert(sizes.begin() + axis, count);
  return Reshape(x, sizes);
}

// Makes the blocks of the first summed axis the first axis of the batch.
void BatchBlocks(Dims& summed, Dims& batch) {
  const int64_t blocks = summed[0];
  for (Dims* axes : {&summed, &batch}) {
    for (int64_t& axis : *axes) axis += axis >= blocks ? 1 : 0;
  }
  batch.insert(batch.begin(), blocks);
}

}  // namespace

std::unique_ptr<ir::Function> SplitLongDots(const ir::Function& function) {
  const auto rule = [](const ir::Instruction& dot, const std::vector<Value>& in,
                       ir::Function& /*target*/) -> std::vector<Value> {
    // Quantized weights have fewer digits to begin with.
    if (dot.op != ir::Op::kDot || dot.result().dtype() != DType::kFloat32 || ir::IsWidened(in[1]))
      return {};
    ir::DotAxes at = dot.as<ir::DotAxes>();
    const Shape summed = ir::Pick(in[0].type().bounds(), at.lhs_contract);
    const int64_t terms = ElementCount(summed);
    if (terms <= kMostTerms || !SumsAlongMemory(in[0], at.lhs_contract)) return {};
    const int64_t block = BlockFor(in[0].size(at.lhs_contract[0]),
                                   std::max<int64_t>(kBlockTerms * summed[0] / terms, 1));
    const Value lhs = InBlocks(in[0], at.lhs_contract[0], block);
    const Value rhs = InBlocks(in[1], at.rhs_contract[0], block);
    BatchBlocks(at.lhs_contract, at.lhs_batch);
    BatchBlocks(at.rhs_contract, at.rhs_batch);
    return {Sum(Dot(lhs, rhs, at, DType::kFloat32), {0})};
  };
  return ir::Rewrite(function, rule);
}

}  // namespace kerf::passes
