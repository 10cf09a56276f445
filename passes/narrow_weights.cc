#include "passes/narrow_weights.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/symbols.h"

namespace kerf::passes {
namespace {

using ir::AxesBetween;
using ir::Dims;
using ir::Instruction;
using ir::Join;
using ir::Op;
using ir::Sizes;
using ir::Value;

constexpr int64_t kBits = 4, kPerWord = 32 / kBits;
constexpr double kMask = (1 << kBits) - 1;

Sizes InWords(Sizes sizes, int64_t axis) {
  const bool is_shared = sizes[axis] == 1;
  if (!is_shared) sizes[axis] = FloorDivide(sizes[axis], kPerWord);
  sizes.insert(sizes.begin() + axis + 1, is_shared ? 1 : kPerWord);
  return sizes;
}

Value Shifts(ir::Function& function, const Sizes& sizes, int64_t axis) {
  return ir::Iota(function, ir::Type::Of(DType::kInt32, sizes), {axis}) * kBits;
}

// If the codes have 4 bits: words of them along an axis. The zero point then goes with the words.
Value Pack(Quantized& weights, int64_t axis) {
  const Value codes = weights.codes;
  const auto [least, most] = Interval::Of(codes);
  if (most - least > kMask || !IsMultiple(codes.size(axis), kPerWord)) return {};
  if (!weights.zero) weights.zero = {ir::Scalar(codes.function(), 0, DType::kFloat32)};
  weights.zero->values = ir::Convert(weights.zero->values, DType::kFloat32) - least;
  const Value fields =
      ir::Convert(ir::Reshape(codes, InWords(codes.sizes(), axis)), DType::kInt32) - least;
  return ir::Sum(
      ir::Apply(Op::kShiftLeft, {fields, Shifts(codes.function(), fields.sizes(), axis + 1)}),
      {axis + 1});
}

// With a new axis, after that one, over a word's codes.
Value Unpack(Value words, int64_t axis) {
  Sizes sizes = words.sizes();
  sizes.insert(sizes.begin() + axis + 1, kPerWord);
  const Value shifted = ir::Apply(Op::kShiftRight, {ir::Unreduce(words, sizes, {axis + 1}),
                                                    Shifts(words.function(), sizes, axis + 1)});
  return ir::Apply(Op::kAnd, {shifted, ScalarLike(shifted, kMask)});
}

// Nothing unless a short formula in constants gives it.
std::optional<Array> Evaluated(Value x, int steps = 8) {
  const Instruction* op = x.producer();
  if (op == nullptr || steps == 0 || HasSymbols(*op) ||
      (op->op != Op::kConstant && !Has(op->op, ir::kRunsInLoop)))
    return std::nullopt;
  std::vector<Array> operands;
  for (const Value operand : op->operands) {
    const std::optional<Array> known = Evaluated(operand, steps - 1);
    if (!known) return std::nullopt;
    operands.push_back(*known);
  }
  return ir::Evaluate(*op, operands)[0];
}

// For each word, or else for each of its codes. The first is known where a formula gives the
// groups.
Value GroupsInWords(Value groups) {
  const Value each = ir::Reshape(groups, InWords(groups.sizes(), 0));
  const std::optional<Array> known = Evaluated(groups);
  if (!known) return each;
  const Shape all = known->ToVector<int64_t>();
  Shape firsts;
  for (size_t k = 0; k < all.size(); ++k) {
    if (k % kPerWord == 0) firsts.push_back(all[k]);
    if (all[k] != firsts.back()) return each;
  }
  return ir::Broadcast(
      ir::Constant(groups.function(), Array({std::ssize(firsts)}, firsts).AsType(DType::kInt32)),
      each.sizes(), {0});
}

// Removes the scales that are the same along the first axes, and gives their product, or null.
Value TakeOuterScale(Quantized& weights, int64_t summed) {
  Sizes columns = weights.codes.sizes();
  std::fill_n(columns.begin(), summed, 1);
  Value product;
  std::erase_if(weights.scales, [&](const Table& scale) {
    if (scale.VariesAlong(AxesBetween(0, summed))) return false;
    const Value own = ir::BroadcastTo(scale.SpreadOver(columns), columns);
    product = product ? product * own : own;
    return true;
  });
  return product;
}

// Groups along the columns would have each lane look its own up.
bool SuitsPanels(Quantized& weights) {
  return std::ranges::all_of(weights.tables(), [&](const Table* table) {
    return (!table->groups || table->axis == 0) &&
           2 * table->values.type().size() <= weights.codes.type().size();
  });
}

// For a dot of [rows..., k] and [k, columns...].
Value Multiply(Value x, Quantized weights) {
  if (!SuitsPanels(weights)) return {};
  const int64_t last = x.rank() - 1;
  const Value scale = TakeOuterScale(weights, 1);
  ir::DotAxes axes = {{last}, {0}};
  if (const Value words = Pack(weights, 0)) {
    weights.codes = Unpack(words, 0);
    for (Table* table : weights.tables()) {
      if (table->groups) {
        table->groups = GroupsInWords(table->groups);
      } else if (table->values.rank() > 0) {
        table->values = ir::Reshape(table->values, InWords(table->values.sizes(), 0));
      }
    }
    x = ir::Reshape(x, InWords(x.sizes(), last));
    axes = {{last, last + 1}, {0, 1}};
  }
  const Value y = ir::Dot(x, weights.AsFloat32(), axes);
  if (!scale) return y;
  return y * ir::Reshape(scale, ir::Pick(y.sizes(), AxesBetween(last, y.rank())));
}

Value Dot(const Instruction& dot, Value x, Value given) {
  const auto& at = dot.as<ir::DotAxes>();
  const Dims rows = ir::AxesBesides(x.rank(), at.lhs_contract),
             columns = ir::AxesBesides(given.rank(), at.rhs_contract);
  if (!at.lhs_batch.empty() || columns.empty() || at.rhs_contract.empty()) return {};
  const Dims order = Join(at.rhs_contract, columns);
  const ir::Dim depth = ProductOf(ir::Pick(given.sizes(), at.rhs_contract));
  std::optional<Quantized> weights = Quantized::Of(given);
  if (weights) {
    weights = weights->Transposed(order).Reshaped(
        Join<ir::Dim>({depth}, ir::Pick(given.sizes(), columns)));
  } else if (const Instruction* reshape = given.ProducedBy(Op::kReshape);
             reshape && std::ranges::is_sorted(order)) {
    // It was quantized as a matrix, in groups that the reshape would cut.
    const Value matrix = reshape->operands[0];
    if (matrix.rank() == 2 && matrix.size(0) == depth) weights = Quantized::Of(matrix);
  }
  if (!weights) return {};
  x = ir::Reshape(ir::Transpose(x, Join(rows, at.lhs_contract)),
                  Join<ir::Dim>(ir::Pick(x.sizes(), rows), {depth}));
  const Value y = Multiply(x, *weights);
  return y ? ir::Reshape(y, dot.result().sizes()) : y;
}

Value Conv(const Instruction& conv, Value x, Value kernel) {
  std::optional<Quantized> weights = Quantized::Of(kernel);
  if (!weights || !SuitsPanels(*weights)) return {};
  const Value scale = TakeOuterScale(*weights, x.rank() - 1);
  const Value y = ir::Conv(x, weights->AsFloat32(), conv.as<ir::Window>());
  return scale ? y * ir::Reshape(scale, {y.sizes().back()}) : y;
}

}  // namespace

Value WithNarrowWeights(const Instruction& product, Value x, Value weights) {
  return (product.op == Op::kDot ? Dot : Conv)(product, x, weights);
}

Value WithNarrowRows(const Instruction& gather, const std::vector<Value>& in) {
  const auto [axis, batch] = gather.as<ir::Indexing>();
  if (in.size() != 2 || axis != 0 || batch != 0 || in[0].rank() != 2 ||
      in[0].dtype() != DType::kFloat32)
    return {};
  std::optional<Quantized> rows = Quantized::Of(in[0]);
  if (!rows || std::ranges::any_of(rows->tables(), [](const Table* each) {
        return each->groups && each->axis == 0;
      }))
    return {};
  const Value ids = in[1], words = Pack(*rows, 1);
  rows->codes =
      words ? ir::Reshape(Unpack(ir::Gather(words, ids, 0), ids.rank()), gather.result().sizes())
            : ir::Gather(rows->codes, ids, 0);
  for (Table* table : rows->tables()) {
    if (table->values.rank() > 0)
      *table = {ir::Gather(table->values, ids, 0), table->groups, ids.rank()};
  }
  return rows->AsFloat32();
}

}  // namespace kerf::passes
