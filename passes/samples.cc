#include "passes/samples.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <vector>

#include "ir/control_flow.h"
#include "ir/index_map.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// The part of a value that a sample needs. A reshape may have merged the samples' axis with its
// neighbours.
using Part = ir::Split;
using Need = std::optional<Part>;  // Nothing stands for the whole.
using Needs = std::vector<Need>;

Need Moved(Part part, int64_t axis) { return Part{axis, part.run}; }

// Demands flow back from the results, and must reach the inputs as each sample's own part.
class Prover {
 public:
  Prover(const ir::Function& function, int64_t batch, std::vector<const Instruction*>& shared)
      : function_(function), batch_(batch), needs_(function.value_count()), shared_(shared) {}

  void Demand(Value x, Need need) {
    if (needs_[x.id()].insert(need).second && !need && x.producer())
      shared_.push_back(x.producer());
  }
  const std::set<Need>& Of(Value x) const { return needs_[x.id()]; }

  // `given` says what each parameter is by sample; nothing for one that is the same for all.
  const Instruction* Propagate(const Needs& given) {
    std::vector<bool> varies(function_.value_count());
    for (size_t i = 0; i < given.size(); ++i)
      varies[function_.parameters()[i].value.id()] = given[i].has_value();
    for (const Instruction& op : function_.instructions()) {
      const bool any = std::ranges::any_of(op.operands, [&](Value x) { return varies[x.id()]; });
      for (const Value result : op.results) varies[result.id()] = any;
    }
    for (const ir::Update& update : function_.updates()) {
      if (varies[update.value.id()])
        return update.value.producer() ? update.value.producer() : &function_.instructions().back();
    }
    for (const Instruction& op : std::views::reverse(function_.instructions())) {
      if (const Instruction* fault = Through(op)) return fault;
      for (const Value x : op.operands) {
        if (varies[x.id()] && Of(x).contains(std::nullopt)) return &op;
        if (x.producer() == nullptr && !Allows(given, x)) return &op;
      }
    }
    return nullptr;
  }

 private:
  bool Allows(const Needs& given, Value parameter) const {
    const Need own = given[function_.PositionOf(parameter)];
    return std::ranges::all_of(Of(parameter), [&](const Need& need) { return need == own; });
  }

  const Instruction* Through(const Instruction& op) {
    if (op.op == Op::kScan) return ThroughScan(op);
    if (op.op == Op::kRange) Demand(op.operands[0], std::nullopt);  // All samples get that size.
    for (size_t result = 0; result < op.results.size(); ++result) {
      for (const Need& need : Of(op.results[result])) {
        const std::optional<Needs> needs =
            need ? OperandNeeds(op, result, *need) : Needs(op.operands.size());
        if (!needs) return &op;
        for (size_t i = 0; i < op.operands.size(); ++i) Demand(op.operands[i], (*needs)[i]);
      }
    }
    return nullptr;
  }

  std::optional<Needs> OperandNeeds(const Instruction& op, size_t result, Part part) const {
    // Each call draws anew, so samples still get different numbers.
    if (op.op == Op::kRandomUniform) return Needs(1);
    return OperandSplits(op, result, part, batch_);
  }

  // What is needed of a carry at the start of an iteration is needed at the end of the one before.
  const Instruction* ThroughScan(const Instruction& scan) {
    const ir::Function& body = scan.body();
    const auto shifted = [](Need need, int64_t by) {
      return need ? Moved(*need, need->axis + by) : need;
    };
    Prover inner(body, batch_, shared_);
    for (size_t i = 0; i < scan.results.size(); ++i) {
      for (const Need& need : Of(scan.results[i])) {
        if (!IsCarry(scan, i) && need && need->axis == 0) return &scan;
        inner.Demand(body.results()[i], shifted(need, IsCarry(scan, i) ? 0 : -1));
      }
    }
    for (std::vector<std::set<Need>> before; before != inner.needs_;) {
      before = inner.needs_;
      for (const Instruction& op : std::views::reverse(body.instructions())) {
        if (const Instruction* fault = inner.Through(op)) return fault;
      }
      for (size_t i = 0; IsCarry(scan, i); ++i) {
        for (const Need& need : std::set(inner.Of(body.parameters()[i].value)))
          inner.Demand(body.results()[i], need);
      }
    }
    for (size_t i = 0; i < scan.operands.size(); ++i) {
      for (const Need& need : inner.Of(body.parameters()[i].value)) {
        Demand(scan.operands[i], shifted(need, IsSequence(scan, i) ? 1 : 0));
      }
    }
    return nullptr;
  }

  const ir::Function& function_;
  const int64_t batch_;
  std::vector<std::set<Need>> needs_;  // By value id.
  std::vector<const Instruction*>& shared_;
};

}  // namespace

const Instruction* FindWhereSamplesMeet(const ir::Function& function, int64_t batch,
                                        std::vector<const Instruction*>& shared) {
  Prover prover(function, batch, shared);
  for (const Value result : function.results()) prover.Demand(result, Part{0});
  Needs given;
  for (const ir::Parameter& parameter : function.parameters()) {
    given.push_back(parameter.is_variable ? Need() : Part{0});
  }
  return prover.Propagate(given);
}

}  // namespace kerf::passes
