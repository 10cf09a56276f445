#include "passes/kernels.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "ir/rewriter.h"
#include "kerf/ir/error.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Instructions = std::vector<const Instruction*>;

// Bias, residual and an activation of several ops fit; longer chains do as well in a loop.
constexpr size_t kLongestEpilogue = 8;

bool IsAnchor(Op op) { return op >= Op::kDot && op <= Op::kAvgPoolGrad; }

Value Reorder(Value x, const ir::Layout& layout) {
  if (x.type().layout == layout) return x;
  return x.function().Append(Op::kReorder, {x}, {}, {{x.dtype(), x.shape(), layout}}).result();
}

// The same body, taking and giving values in the offer's layouts.
std::shared_ptr<const ir::Function> InLayouts(const ir::Function& body,
                                              const ir::KernelOffer& offer) {
  auto laid_out = std::make_shared<ir::Function>();
  std::vector<Value> parameters;
  for (const ir::Parameter& parameter : body.parameters()) {
    ir::Type type = parameter.value.type();
    if (!offer.operand_layouts.empty()) type.layout = offer.operand_layouts[parameters.size()];
    parameters.push_back(laid_out->AddInput(type));
  }
  const std::vector<Value> results = ir::Inline(body, *laid_out, parameters);
  for (size_t i = 0; i < results.size(); ++i) {
    laid_out->AddResult(
        offer.result_layouts.empty() ? results[i] : Reorder(results[i], offer.result_layouts[i]));
  }
  return laid_out;
}

class Chooser {
 public:
  Chooser(const ir::Function& source, std::span<ir::Target* const> targets)
      : source_(source),
        targets_(targets),
        uses_(source),
        invariant_(InvariantValues(source)),
        claimed_(source.instructions().size()),
        updates_variable_(source.value_count()),
        rewriter_(source) {
    for (const ir::Update& update : source.updates()) updates_variable_[update.value.id()] = true;
  }

  std::unique_ptr<ir::Function> Choose() && {
    for (const Instruction& instruction : source_.instructions()) {
      if (IsAnchor(instruction.op)) Claim(instruction);
      // A kernel stands where its last op stood, since only there are all its operands ready.
      if (const auto kernel = kernels_.find(instruction.position); kernel != kernels_.end()) {
        Emit(kernel->second);
      } else if (!claimed_[instruction.position]) {
        rewriter_.Keep(instruction);
      }
    }
    return RemoveDeadCode(*rewriter_.Finish());
  }

 private:
  struct Kernel {
    const Instruction* anchor;
    std::vector<Value> results;
    ir::Outlined outlined;
    ir::KernelOffer offer;
    ir::Target* target;
  };

  // A variable's update is left to a loop, which can write it in place.
  Instructions LongestChain(const Instruction& anchor) const {
    Instructions chain = {&anchor};
    while (anchor.results.size() == 1 && chain.size() <= kLongestEpilogue) {
      const Instruction* next = uses_.only(chain.back()->result());
      if (next == nullptr || claimed_[next->position] || !IsPointwise(next->op) ||
          next->result().type() != anchor.result().type() ||
          updates_variable_[next->result().id()]) {
        break;
      }
      chain.push_back(next);
    }
    return chain;
  }

  // The chain, with the scalars and broadcasts that its epilogue reads: those need no memory.
  static Instructions WithCheapOperands(const Instructions& chain) {
    Instructions all = chain;
    const std::vector<Value>& anchor_operands = chain[0]->operands;
    for (const Instruction* instruction : chain) {
      for (const Value operand : instruction->operands) {
        const bool cheap = operand.ProducedBy(Op::kBroadcast) ||
                           (operand.ProducedBy(Op::kConstant) && operand.rank() == 0);
        if (cheap && std::ranges::count(anchor_operands, operand) == 0 &&
            std::ranges::count(all, operand.producer()) == 0) {
          all.insert(std::ranges::find(all, instruction), operand.producer());
        }
      }
    }
    return all;
  }

  void Claim(const Instruction& anchor) {
    for (Instructions chain = LongestChain(anchor); !chain.empty(); chain.pop_back()) {
      std::vector<Value> results = chain.back()->results;
      while (results.size() > 1 && !uses_.any(results.back())) results.pop_back();
      const ir::Outlined outlined = ir::Outline(WithCheapOperands(chain), results);
      ir::KernelRequest request = {*outlined.body};
      for (const Value operand : outlined.operands)
        request.prepared.push_back(invariant_[operand.id()]);
      for (ir::Target* target : targets_) {
        const std::optional<ir::KernelOffer> offer = target->Offer(request);
        if (!offer) continue;
        for (const Instruction* instruction : chain) claimed_[instruction->position] = true;
        kernels_[chain.back()->position] = {&anchor, results, outlined, *offer, target};
        return;
      }
    }
  }

  // A reorder is a kernel too, of the target that wants it. It is made once for all its kernels.
  Value InLayout(Value x, const ir::Layout& layout, ir::Target& target) {
    if (x.type().layout == layout) return x;
    Value& reordered =
        reorders_[{&target, x.id(), ToString(ir::Type{x.dtype(), x.shape(), layout})}];
    if (reordered) return reordered;
    auto body = std::make_shared<ir::Function>();
    body->set_scope(x.function().scope());
    body->AddResult(Reorder(body->AddInput(x.type()), layout));
    const std::optional<ir::KernelOffer> offer = target.Offer({*body, {false}});
    if (!offer) throw Error("a target cannot make the layout that it asked for");
    return reordered = AppendKernel(x.function(), *offer, {x}, body)[0];
  }

  void Emit(const Kernel& kernel) {
    ir::Function& function = rewriter_.function();
    function.set_scope(kernel.anchor->scope);
    const auto body = InLayouts(*kernel.outlined.body, kernel.offer);
    std::vector<Value> operands = rewriter_[kernel.outlined.operands];
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i] =
          InLayout(operands[i], body->parameters()[i].value.type().layout, *kernel.target);
    }
    std::vector<Value> results = AppendKernel(function, kernel.offer, operands, body);
    for (Value& result : results) result = InLayout(result, {}, *kernel.target);
    rewriter_.Replace(kernel.results, results);
  }

  const ir::Function& source_;
  const std::span<ir::Target* const> targets_;
  const ir::Uses uses_;
  const std::vector<bool> invariant_;
  std::vector<bool> claimed_;           // By position.
  std::vector<bool> updates_variable_;  // By value id.
  std::map<int, Kernel> kernels_;       // By the position of the last op.
  std::map<std::tuple<ir::Target*, int, std::string>, Value> reorders_;
  ir::Rewriter rewriter_;
};

}  // namespace

std::unique_ptr<ir::Function> ChooseKernels(const ir::Function& function,
                                            std::span<ir::Target* const> targets) {
  return Chooser(function, targets).Choose();
}

std::vector<Value> AppendKernel(ir::Function& function, const ir::KernelOffer& offer,
                                std::vector<Value> operands,
                                std::shared_ptr<const ir::Function> body) {
  const ir::Attributes attributes = {
      .kernel = offer.kernel, .in_place = offer.in_place, .scratch = offer.scratch_bytes};
  return function.Append(Op::kFusion, std::move(operands), attributes, {}, std::move(body)).results;
}

}  // namespace kerf::passes
