#include "passes/fold_weights.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;

// The axes of a kernel along which the channels of its input and of its result run.
struct ChannelAxes {
  Dims input, output;
};

std::optional<ChannelAxes> KernelChannels(const Instruction& contraction) {
  if (contraction.op != Op::kDot && contraction.op != Op::kConv &&
      contraction.op != Op::kConvInputGrad) {
    return std::nullopt;
  }
  const int64_t rank = contraction.operands[0].rank();
  const int64_t kernel_rank = contraction.operands[1].rank();
  if (!IsFloat(contraction.result().dtype())) return std::nullopt;
  if (contraction.op == Op::kDot) {
    const auto& at = contraction.as<ir::DotAxes>();
    if (kernel_rank != 2 || !at.lhs_batch.empty() || at.lhs_contract != Dims{rank - 1}) {
      return std::nullopt;
    }
    return ChannelAxes{at.rhs_contract, ir::AxesBesides(2, at.rhs_contract)};
  }
  const ChannelAxes axes = kernel_rank == rank
                               ? ChannelAxes{{rank - 2}, {rank - 1}}
                               : ChannelAxes{{rank - 1, rank - 2}, {rank - 1, rank}};
  return contraction.op == Op::kConv ? axes : ChannelAxes{axes.output, axes.input};
}

// A scalar, or a vector of channels, spread over a kernel.
Value OverKernel(Value factor, Value kernel, const Dims& axes) {
  if (factor.rank() == 0) return factor;
  const Value split = ir::Reshape(factor, ir::Pick(kernel.shape(), axes));
  const Value ordered = std::ranges::is_sorted(axes) ? split : ir::Transpose(split, {1, 0});
  return ir::Broadcast(ordered, kernel.shape(), ir::Sorted(axes));
}

class Folder {
 public:
  explicit Folder(const ir::Function& source)
      : source_(source), uses_(source), invariant_(InvariantValues(source)), rewriter_(source) {}

  std::unique_ptr<ir::Function> Fold() && {
    for (const Instruction& instruction : source_.instructions()) {
      rewriter_.function().set_scope(instruction.scope);
      std::optional<Affine> affine = Begin(instruction);
      if (!affine) affine = Extend(instruction);
      if (!affine) {
        rewriter_.Keep(instruction);
        continue;
      }
      // Every link of a chain is emitted, and all but the last die.
      Value product =
          ir::Clone(*affine->contraction, rewriter_.function(), {affine->input, affine->kernel})[0];
      if (const Instruction* rows = affine->rows)
        product =
            product * ir::Broadcast(rewriter_[rows->operands[0]], product.sizes(), rows->axes());
      rewriter_.Replace(instruction.result(), affine->shift ? product + affine->shift : product);
      if (uses_.only(instruction.result())) open_.emplace(instruction.result().id(), *affine);
    }
    return RemoveDeadCode(*rewriter_.Finish());
  }

 private:
  // contraction(input, kernel) * rows + shift
  struct Affine {
    const Instruction* contraction;
    ChannelAxes channels;
    Value input, kernel, shift{};
    const Instruction* rows = nullptr;  // The broadcast of a factor for each row.
  };

  // An arithmetic instruction as `x op factor`, where the factor is invariant and per channel.
  struct Link {
    Value x, factor;
  };
  std::optional<Link> AsLink(const Instruction& instruction) const {
    const Op op = instruction.op;
    if (op != Op::kAdd && op != Op::kSub && op != Op::kMul && op != Op::kDiv) return std::nullopt;
    Link link = {instruction.operands[0], instruction.operands[1]};
    const bool commutes = op == Op::kAdd || op == Op::kMul;
    // A broadcast over a free size is no invariant, though what it spreads may be.
    const auto is_fixed = [&](Value x) {
      return invariant_[(x.ProducedBy(Op::kBroadcast) ? x.producer()->operands[0] : x).id()];
    };
    if (commutes && is_fixed(link.x)) std::swap(link.x, link.factor);
    if (!is_fixed(link.factor) || link.x.rank() == 0) return std::nullopt;
    const Instruction* broadcast = link.factor.ProducedBy(Op::kBroadcast);
    if (broadcast && broadcast->axes() == Dims{link.x.rank() - 1}) {
      link.factor = broadcast->operands[0];
    }
    if (!invariant_[link.factor.id()] ||
        (link.factor.rank() > 0 && link.factor.shape() != Shape{link.x.shape().back()})) {
      return std::nullopt;
    }
    return link;
  }

  std::optional<Affine> Begin(const Instruction& instruction) {
    const std::optional<ChannelAxes> channels = KernelChannels(instruction);
    if (!channels || !invariant_[instruction.operands[1].id()] ||
        ir::IsWidened(instruction.operands[1]))
      return std::nullopt;
    Value input = instruction.operands[0];
    Value kernel = rewriter_[instruction.operands[1]];
    bool vanishes = uses_.only(input) != nullptr || FeedsDotsAlone(input);
    while (vanishes && !open_.contains(input.id()) &&
           (input.ProducedBy(Op::kMul) || input.ProducedBy(Op::kDiv))) {
      const std::optional<Link> link = AsLink(*input.producer());
      if (!link) break;
      kernel = ir::Apply(input.producer()->op,
                         {kernel, OverKernel(rewriter_[link->factor], kernel, channels->input)});
      input = link->x;
      vanishes = uses_.only(input) != nullptr;
    }
    const Instruction* rows = vanishes && instruction.op == Op::kDot ? RowFactorOf(input) : nullptr;
    return Affine{&instruction, *channels, rewriter_[rows ? input.producer()->operands[0] : input],
                  kernel,       {},        rows};
  }

  bool FeedsDotsAlone(Value x) const {
    return !uses_.escapes(x) && std::ranges::all_of(uses_.of(x), [&](const Instruction* user) {
      return user->op == Op::kDot && KernelChannels(*user) && invariant_[user->operands[1].id()];
    });
  }

  // Of x * broadcast(rsqrt(m)). Another factor might be what keeps a product from overflowing.
  static const Instruction* RowFactorOf(Value scaled) {
    const Instruction* product = scaled.ProducedBy(Op::kMul);
    const Instruction* rows = product ? product->operands[1].ProducedBy(Op::kBroadcast) : nullptr;
    if (rows == nullptr || product->operands[0].rank() == 0 ||
        ir::Contains(rows->axes(), scaled.rank() - 1))
      return nullptr;
    const Value factor = rows->operands[0];
    return (factor.ProducedBy(Op::kReshape) ? factor.producer()->operands[0] : factor)
                   .ProducedBy(Op::kRsqrt)
               ? rows
               : nullptr;
  }

  std::optional<Affine> Extend(const Instruction& instruction) {
    const std::optional<Link> link = AsLink(instruction);
    if (!link || !open_.contains(link->x.id())) return std::nullopt;
    Affine affine = open_.at(link->x.id());
    const Value factor = rewriter_[link->factor];
    const Op op = instruction.op;
    if (op == Op::kMul || op == Op::kDiv) {
      affine.kernel =
          ir::Apply(op, {affine.kernel, OverKernel(factor, affine.kernel, affine.channels.output)});
    }
    if (affine.shift) {
      affine.shift = ir::Apply(op, {affine.shift, factor});
    } else if (op == Op::kAdd || op == Op::kSub) {
      affine.shift = op == Op::kAdd ? factor : -factor;
    }
    return affine;
  }

  const ir::Function& source_;
  const ir::Uses uses_;
  const std::vector<bool> invariant_;
  ir::Rewriter rewriter_;
  std::unordered_map<int, Affine> open_;  // By the id of a source value that has one reader.
};

}  // namespace

std::unique_ptr<ir::Function> FoldWeights(const ir::Function& function) {
  return Folder(function).Fold();
}

}  // namespace kerf::passes
