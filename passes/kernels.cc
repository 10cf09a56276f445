#include "passes/kernels.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "kerf/base/error.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"
#include "passes/parts.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Instructions = std::vector<const Instruction*>;

constexpr double kNoOffer = std::numeric_limits<double>::infinity();

// The same body, taking and giving values in the offer's layouts.
std::shared_ptr<const ir::Function> InLayouts(const ir::Function& body,
                                              const ir::KernelOffer& offer) {
  auto laid_out = std::make_shared<ir::Function>();
  const ir::Uses uses(body);
  std::vector<Value> parameters;
  for (const ir::Parameter& parameter : body.parameters()) {
    ir::Type type = parameter.value.type();
    if (!offer.operand_layouts.empty()) type.layout = offer.operand_layouts[parameters.size()];
    const Value x = laid_out->AddInput(type);
    const auto takes_it = [](const Instruction* user) {
      return Has(user->op, ir::kReadsAnyLayout);
    };
    parameters.push_back(
        std::ranges::all_of(uses.of(parameter.value), takes_it) ? x : ir::Reorder(x, {}));
  }
  const std::vector<Value> results = ir::Inline(body, *laid_out, parameters);
  for (size_t i = 0; i < results.size(); ++i) {
    laid_out->AddResult(offer.result_layouts.empty()
                            ? results[i]
                            : ir::Reorder(results[i], offer.result_layouts[i]));
  }
  return laid_out;
}

class Chooser {
 public:
  Chooser(const ir::Function& source, const Targets& targets, const ir::Machine& machine,
          bool serial)
      : source_(source),
        targets_(targets),
        machine_(serial ? machine.Serial() : machine),
        serial_(serial),
        uses_(source),
        invariant_(InvariantValues(source)),
        claimed_(source.instructions().size()),
        absorbed_(source.instructions().size()),
        updates_variable_(source.value_count()),
        rewriter_(source) {
    for (const ir::Update& update : source.updates()) updates_variable_[update.value.id()] = true;
  }

  std::unique_ptr<ir::Function> Choose() && {
    for (const Instruction& instruction : source_.instructions()) {
      if (IsAnchor(instruction.op) && !claimed_[instruction.position]) Claim(instruction);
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
    ir::Target* target;
    Instructions chain;  // The anchor and its epilogue.
    Instructions all;    // With the prologues, and what the epilogue computes for itself.
    std::vector<Value> results;
    ir::Outlined outlined;
    ir::KernelOffer offer;
    double cycles;  // With the loops for what it leaves out.
  };

  bool IsTaken(const Instruction& op) const {
    return claimed_[op.position] || absorbed_[op.position];
  }

  // Pointwise ops, and among them one pooling op. A variable's update is left to a loop, which can
  // write it in place.
  Instructions LongestChain(const Instruction& anchor) const {
    Instructions chain = {&anchor};
    bool pooled = IsPool(anchor.op);
    while (UsedResults(*chain.back()).size() == 1 &&
           std::ssize(chain) - std::ranges::count(chain, Op::kConvert, &Instruction::op) <=
               machine_.costs.longest_epilogue) {
      const Value last = chain.back()->result();
      const Instruction* next = uses_.only(last);
      if (next == nullptr || IsTaken(*next) || updates_variable_[next->result().id()]) break;
      if (IsPool(next->op) ? std::exchange(pooled, true) || UsedResults(*next).size() > 1
                           : !IsPointwise(next->op) || next->result().sizes() != last.sizes() ||
                                 next->result().dtype() == DType::kBool) {
        break;
      }
      chain.push_back(next);
    }
    return chain;
  }

  // Pointwise ops and slices that branch and join, up to the first other op that needs one of them,
  // and then cut back.
  Instructions LargestRegion(const Instruction& anchor) const {
    Instructions region = {&anchor};
    std::map<int, const Instruction*> users;  // By position.
    while (anchor.results.size() == 1 && std::ssize(region) < machine_.costs.largest_epilogue) {
      for (const Instruction* user : uses_.of(region.back()->result()))
        users[user->position] = user;
      if (users.empty()) break;
      const Instruction* next = users.extract(users.begin()).mapped();
      if (IsTaken(*next) || anchor.result().rank() == 0 ||
          (!IsPointwise(next->op) && next->op != Op::kSlice)) {
        break;
      }
      region.push_back(next);
    }
    while (region.size() > 1 && !IsWorthKeeping(region)) region.pop_back();
    return region;
  }

  // Its results must have one shape. Storing several that later loops could have made from one for
  // next to nothing would only add traffic.
  bool IsWorthKeeping(const Instructions& region) const {
    const std::vector<Value> results = ResultsOf(region);
    if (region.back()->op == Op::kSlice || std::ranges::any_of(results, ir::IsWidened) ||
        std::ranges::adjacent_find(results, std::not_equal_to(), &Value::sizes) != results.end()) {
      return false;
    }
    const auto is_cheap = [](const Instruction* op) { return IsAnchor(op->op) || IsCheap(op->op); };
    return results.size() == 1 || !std::ranges::all_of(region, is_cheap) ||
           std::ranges::all_of(results, [&](Value x) { return uses_.escapes(x); });
  }

  // What is needed of the ops by any other.
  std::vector<Value> ResultsOf(const Instructions& ops) const {
    const auto is_outside = [&](const Instruction* user) {
      return std::ranges::count(ops, user) == 0;
    };
    std::vector<Value> results;
    for (const Instruction* op : ops) {
      if (op != ops.back() && !uses_.escapes(op->result()) &&
          std::ranges::none_of(uses_.of(op->result()), is_outside))
        continue;
      std::ranges::copy(UsedResults(*op), std::back_inserter(results));
    }
    return results;
  }

  std::vector<Value> UsedResults(const Instruction& instruction) const {
    std::vector<Value> results = instruction.results;
    while (results.size() > 1 && !uses_.any(results.back())) results.pop_back();
    return results;
  }

  // The ops that only move data to an operand, in program order.
  Instructions Moves(Value x) const {
    Instructions moves;
    while (uses_.only(x) && !invariant_[x.id()]) {
      const Instruction* move = x.producer();
      if (!move ||
          (move->op != Op::kTranspose && move->op != Op::kSlice && move->op != Op::kGather))
        break;
      moves.insert(moves.begin(), move);
      x = move->operands[0];
    }
    return moves;
  }

  Instructions Prologue(const Instruction& anchor, size_t operand) const {
    if (operand >= anchor.operands.size() || anchor.operands.front() == anchor.operands.back())
      return {};
    return Moves(anchor.operands[operand]);
  }

  // The cheap ops that make a product's first operand from one tensor, as an affine and a ReLU do,
  // with the moves before them. They are for a kernel that reads each element once, as it copies
  // it.
  Instructions Arithmetic(const Instruction& anchor) const {
    Instructions ops;
    if (!Has(anchor.op, ir::kProduct) || anchor.operands[0] == anchor.operands[1]) return ops;
    Value x = anchor.operands[0];
    while (uses_.only(x) && !invariant_[x.id()] && x.producer() && IsCheap(x.producer()->op) &&
           IsPointwise(x.producer()->op) && !IsTaken(*x.producer()) &&
           std::ssize(ops) < machine_.costs.most_recomputed_ops) {
      const Instruction& op = *x.producer();
      const auto is_whole = [&](Value each) { return !IsFree(each) && each.rank() > 0; };
      if (std::ranges::count_if(op.operands, is_whole) != 1) break;
      ops.insert(ops.begin(), &op);
      for (const Value operand : op.operands) {
        if (IsFree(operand)) ops.insert(ops.begin(), operand.producer());
      }
      x = *std::ranges::find_if(op.operands, is_whole);
    }
    return ops.empty() ? ops : ir::Join(Moves(x), ops);
  }

  // The chain, with what its epilogue reads that needs no memory of its own: scalars, broadcasts,
  // what is widened from codes, and a comparison or an outer product that only it needs, as for a
  // ReLU's gradient or for the scales of rows and columns.
  Instructions WithCheapOperands(const Instructions& chain) const {
    Instructions all;
    const auto append = [&](const auto& self, const Instruction* op) -> void {
      for (const Value x : op->operands) {
        if (op != chain[0] && op->op != Op::kBroadcast && !invariant_[x.id()])
          AddWidening(x, chain, all);
        const bool is_outer_product =
            x.ProducedBy(Op::kMul) && std::ranges::all_of(x.producer()->operands, IsFree);
        const bool is_own = (x.ProducedBy(Op::kLess) || is_outer_product) && uses_.only(x) &&
                            !invariant_[x.id()] && !claimed_[x.producer()->position];
        if (op->op != Op::kBroadcast && (IsFree(x) || is_own) &&
            std::ranges::count(chain[0]->operands, x) == 0 &&
            std::ranges::count(all, x.producer()) == 0) {
          self(self, x.producer());
        }
      }
      all.push_back(op);
    };
    for (const Instruction* op : chain) append(append, op);
    return all;
  }

  void AddWidening(Value x, const Instructions& chain, Instructions& all) const {
    const Instructions ops = ir::WideningOps(x);
    const auto is_elsewhere = [&](const Instruction* op) {
      return claimed_[op->position] || std::ranges::count(chain, op) > 0;
    };
    if (std::ranges::any_of(ops, is_elsewhere) || std::ranges::count(chain[0]->operands, x) > 0)
      return;
    for (const Instruction* op : ops) {
      if (std::ranges::count(all, op) == 0) all.push_back(op);
    }
  }

  // The longest first.
  std::vector<Instructions> Epilogues(const Instruction& anchor) const {
    std::vector<Instructions> chains;
    Instructions chain = LongestChain(anchor);
    if (Instructions region = LargestRegion(anchor); region.size() > chain.size())
      chains.push_back(std::move(region));
    for (; !chain.empty(); chain.pop_back()) {
      // Its codes are less to store, and their reader can widen them.
      if (!ir::IsWidened(chain.back()->result())) chains.push_back(chain);
    }
    return chains;
  }

  // `widening` makes the second operand, in the kernel.
  std::optional<Kernel> Cheapest(const std::vector<Instructions>& epilogues,
                                 const Instructions& widening) {
    std::optional<Kernel> best;
    for (ir::Target* target : targets_.rivals) {
      std::optional<Kernel> kernel =
          LargestOffer(*target, epilogues, widening, best ? best->cycles : kNoOffer);
      if (!kernel) continue;
      if (!best || kernel->cycles < best->cycles) std::swap(best, kernel);
      if (!kernel) continue;
      objections_.push_back(
          fmt::format("{} would take {:.0f} cycles", Describe(kernel->offer.plan), kernel->cycles));
    }
    if (best || targets_.fallback == nullptr) return best;
    return LargestOffer(*targets_.fallback, epilogues, widening, kNoOffer);
  }

  void Claim(const Instruction& anchor) {
    objections_.clear();
    const std::vector<Instructions> epilogues = Epilogues(anchor);
    // Narrow weights stay so if any target can have them, even where another would be faster.
    const Value weights = anchor.operands.back();
    const bool is_narrow =
        weights != anchor.operands[0] && invariant_[weights.id()] && ir::IsWidened(weights);
    std::optional<Kernel> best =
        is_narrow ? Cheapest(epilogues, ir::WideningOps(weights)) : std::nullopt;
    if (!best) best = Cheapest(epilogues, {});
    if (ir::Remarks::AreWanted() && !invariant_[anchor.result().id()]) Explain(anchor, best);
    if (!best || std::holds_alternative<ir::LoopsPlan>(best->offer.plan)) return;

    for (const Instruction* op : best->chain) claimed_[op->position] = true;
    // No later anchor may take a mask or a widening for its own epilogue, and keep what that reads
    // to itself.
    for (const Instruction* op : best->all) {
      if (op->op == Op::kLess) claimed_[op->position] = true;
      absorbed_[op->position] = true;
    }
    kernels_[best->chain.back()->position] = *best;
  }

  void Explain(const Instruction& anchor, const std::optional<Kernel>& kernel) const {
    const std::set<std::string> distinct(objections_.begin(), objections_.end());
    const std::string others =
        distinct.empty() ? "" : fmt::format(" Not chosen: {}.", fmt::join(distinct, "; "));
    if (!kernel) {
      return ir::Remarks::Add(anchor, "No target takes {}, so it is interpreted.{}",
                              Name(anchor.op), others);
    }
    if (std::holds_alternative<ir::LoopsPlan>(kernel->offer.plan)) {
      return ir::Remarks::Add(anchor, "{} becomes a reduction, in about {:.0f} cycles.{}",
                              Name(anchor.op), kernel->cycles, others);
    }
    const Instruction& last = *kernel->chain.back();
    ir::Remarks::Add(
        anchor, "{} runs as \"{}\", fused with {} of the ops after it, in about {:.0f} cycles.{}",
        Name(anchor.op), Describe(kernel->offer.plan), kernel->chain.size() - 1, kernel->cycles,
        others);
    const Instructions& users = uses_.of(last.result());
    // No one expects two products in one kernel, and a reshape moves no data.
    if (users.empty() || Has(users[0]->op, ir::kProduct) || users[0]->op == Op::kWinogradConv ||
        users[0]->op == Op::kReshape)
      return;
    std::string_view cause = "The chain of ops is longer than this kernel can hold in registers.";
    if (IsPool(users[0]->op)) {
      cause =
          "Only small windows that do not overlap are fused, and in training no max pooling is.";
    } else if (!IsPointwise(users[0]->op)) {
      cause = "Only ops that work on each element by itself can follow in the same kernel.";
    } else if (claimed_[users[0]->position]) {
      cause = "It is fused with the layer that makes its other operand.";
    } else if (!uses_.only(last.result())) {
      cause = "Another layer, or the backward pass, reads this result too.";
    }
    ir::Remarks::Add(last, "The {} of {:?} is not fused into this kernel, which stores {}. {}",
                     Name(users[0]->op), users[0]->scope, ir::Remarks::Size(last.result()), cause);
  }

  // Of a loop that reads a value and writes as much.
  double PassCycles(Value x, double cycles_per_element) const {
    const double cycles = static_cast<double>(x.type().size()) * cycles_per_element;
    return machine_.KernelCycles(cycles, 2 * x.type().bytes(), machine_.TasksFor(cycles));
  }

  // Fusing never costs a target more than the loop that it saves, so only its largest offer counts.
  std::optional<Kernel> LargestOffer(ir::Target& target, const std::vector<Instructions>& epilogues,
                                     const Instructions& widening, double cycles_to_beat) {
    const double copying =
        machine_.costs.copy_cycles / static_cast<double>(machine_.Lanes(DType::kFloat32));
    const Instruction& anchor = *epilogues[0][0];
    const Instructions arithmetic = Arithmetic(anchor);
    const std::array prologues = {Prologue(anchor, 1),
                                  arithmetic.empty() ? Prologue(anchor, 0) : arithmetic};
    for (const Instructions& chain : epilogues) {
      double left_out = chain == epilogues[0] ? 0 : PassCycles(chain.back()->result(), copying);
      // With both prologues, with the first operand's, and with none.
      for (size_t dropped = 0; dropped <= prologues.size(); ++dropped) {
        if (dropped > 0 && prologues[dropped - 1].empty()) continue;
        if (dropped > 0) left_out += PassCycles(prologues[dropped - 1].back()->result(), copying);
        Instructions all = WithCheapOperands(chain);
        for (const Instructions& prologue : std::span(prologues).subspan(dropped)) {
          all.insert(all.begin(), prologue.begin(), prologue.end());
        }
        std::erase_if(all,
                      [&](const Instruction* op) { return std::ranges::count(widening, op) > 0; });
        all.insert(all.begin(), widening.begin(), widening.end());
        std::set<const Instruction*> seen;  // A constant may serve both sides of the anchor.
        std::erase_if(all, [&](const Instruction* op) { return !seen.insert(op).second; });
        if (std::optional<Kernel> kernel = Ask(target, all, chain, cycles_to_beat - left_out)) {
          kernel->cycles += left_out;
          return kernel;
        }
      }
    }
    return std::nullopt;
  }

  std::optional<Kernel> Ask(ir::Target& target, const Instructions& all, const Instructions& chain,
                            double cycles_to_beat) {
    const std::vector<Value> results = ResultsOf(chain);
    const ir::Outlined outlined = ir::Outline(all, results);
    ir::KernelRequest request = {.body = *outlined.body,
                                 .serial = serial_,
                                 .cycles_to_beat = cycles_to_beat,
                                 .objections = &objections_};
    for (const Value operand : outlined.operands)
      request.prepared.push_back(invariant_[operand.id()]);
    std::optional<ir::KernelOffer> offer = RequestKernel(target, request);
    if (!offer) return std::nullopt;

    const auto add_reorders = [&](const std::vector<ir::Layout>& layouts,
                                  const std::vector<Value>& values) {
      for (size_t i = 0; i < layouts.size(); ++i) {
        if (layouts[i].row_major() || invariant_[values[i].id()]) continue;
        offer->cycles += PassCycles(values[i], machine_.costs.reorder_cycles);
      }
    };
    add_reorders(offer->operand_layouts, outlined.operands);
    add_reorders(offer->result_layouts, results);
    return Kernel{&target, chain, all, results, outlined, *offer, offer->cycles};
  }

  // A reorder is a kernel of the target that wants it, or else a loop. It is made once for all.
  Value InLayout(Value x, const ir::Layout& layout, ir::Target& target) {
    if (x.type().layout == layout) return x;
    Value& reordered = reorders_[{&target, x.id(), ToString(x.type().WithLayout(layout))}];
    if (reordered) return reordered;
    auto body = std::make_shared<ir::Function>();
    body->set_scope(x.function().scope());
    body->AddResult(ir::Reorder(body->AddInput(x.type()), layout));
    const std::optional<ir::KernelOffer> offer = target.Offer({*body, {false}, serial_});
    return reordered =
               offer ? AppendKernel(x.function(), *offer, {x}, body)[0] : ir::Reorder(x, layout);
  }

  void Emit(const Kernel& kernel) {
    ir::Function& function = rewriter_.function();
    const Instruction& anchor = *kernel.chain[0];
    function.set_scope(anchor.scope);
    const auto body = InLayouts(*kernel.outlined.body, kernel.offer);
    std::vector<Value> operands = rewriter_[kernel.outlined.operands];
    for (size_t i = 0; i < operands.size(); ++i) {
      const ir::Type& wanted = body->parameters()[i].value.type();
      if (operands[i].type() != wanted && !invariant_[kernel.outlined.operands[i].id()]) {
        ir::Remarks::Add(
            anchor,
            "An operand of {} changes with each call, and so is copied into the order "
            "that \"{}\" reads each time. If it is a weight, a larger batch spreads that cost.",
            ir::Remarks::Size(operands[i]), Describe(kernel.offer.plan));
      }
      operands[i] = InLayout(operands[i], wanted.layout, *kernel.target);
    }
    std::vector<Value> results = AppendKernel(function, kernel.offer, operands, body);
    for (Value& result : results) {
      if (result.type().layout.row_major()) continue;
      ir::Remarks::Add(anchor, "\"{}\" writes its {} in an order of its own, which a copy undoes.",
                       Describe(kernel.offer.plan), ir::Remarks::Size(result));
      result = InLayout(result, {}, *kernel.target);
    }
    rewriter_.Replace(kernel.results, results);
  }

  const ir::Function& source_;
  const Targets& targets_;
  const ir::Machine machine_;
  const bool serial_;
  const ir::Uses uses_;
  const std::vector<bool> invariant_;
  std::vector<bool> claimed_;           // By position.
  std::vector<bool> absorbed_;          // The same, for all that a kernel has a copy of.
  std::vector<bool> updates_variable_;  // By value id.
  std::map<int, Kernel> kernels_;       // By the position of the last op.
  std::map<std::tuple<ir::Target*, int, std::string>, Value> reorders_;
  std::vector<std::string> objections_;  // Of the targets, to the latest anchor.
  ir::Rewriter rewriter_;
};

}  // namespace

std::unique_ptr<ir::Function> ChooseKernels(const ir::Function& function, const Targets& targets,
                                            const ir::Machine& machine, bool serial) {
  return Chooser(function, targets, machine, serial).Choose();
}

std::optional<ir::KernelOffer> RequestKernel(ir::Target& target, const ir::KernelRequest& request) {
  for (const Instruction& op : request.body.instructions()) {
    if (std::ranges::any_of(op.operands, ir::IsEmpty) ||
        std::ranges::any_of(op.results, ir::IsEmpty)) {
      throw Error("no kernel takes an empty tensor: run simplify first");
    }
  }
  return target.Offer(request);
}

std::vector<Value> AppendKernel(ir::Function& function, const ir::KernelOffer& offer,
                                std::vector<Value> operands,
                                std::shared_ptr<const ir::Function> body) {
  return function
      .Append(Op::kFusion, std::move(operands), {}, {}, {std::move(body)},
              {.kernel = offer.plan,
               .cycles = std::llround(offer.cycles),
               .in_place = offer.in_place,
               .scratch = offer.scratch_bytes})
      .results;
}

}  // namespace kerf::passes
