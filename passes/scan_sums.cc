#include "passes/scan_sums.h"

#include <algorithm>
#include <map>
#include <vector>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/rewriter.h"
#include "passes/dead_code.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// The dot or the sum that each iteration adds to the carry, if that is all that happens to it.
const Instruction* AddedProduct(const ir::Function& body, const ir::Uses& uses, size_t carry) {
  const Value before = body.parameters()[carry].value;
  const Value after = body.results()[carry];
  const Instruction* add = after.ProducedBy(Op::kAdd);
  if (!add || uses.only(before) != add || !uses.of(after).empty() ||
      std::ranges::count(body.results(), after) > 1) {
    return nullptr;
  }
  const Value product = add->operands[add->operands[0] == before ? 1 : 0];
  const bool fits = product.sizes() == after.sizes() && uses.only(product);
  const bool sums = product.ProducedBy(Op::kDot) || product.ProducedBy(Op::kReduceSum);
  return fits && sums ? product.producer() : nullptr;
}

Dims AfterTime(Dims axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

// The dot or the sum of one iteration, for operands that have a time axis to sum over too.
Value OverTime(const Instruction& op, Value left, Value right) {
  if (op.op == Op::kReduceSum) return ir::Sum(left, ir::Join({0}, AfterTime(op.axes())));
  const auto& at = op.as<ir::DotAxes>();
  return ir::Dot(
      left, right,
      {ir::Join({0}, AfterTime(at.lhs_contract)), ir::Join({0}, AfterTime(at.rhs_contract)),
       AfterTime(at.lhs_batch), AfterTime(at.rhs_batch)});
}

Values Hoist(const Instruction& scan, const Values& in, ir::Function& target) {
  if (scan.op != Op::kScan) return {};
  const ir::Function& body = scan.body();
  const ir::Uses uses(body);
  std::map<size_t, const Instruction*> products;  // By carry.
  for (size_t i = 0; IsCarry(scan, i); ++i) {
    if (const Instruction* dot = AddedProduct(body, uses, i)) products[i] = dot;
  }
  if (products.empty()) return {};

  // A factor's values over time are a sequence that the scan takes or makes, perhaps a new one.
  std::map<int, Value> taken;
  for (size_t i = 0; i < in.size(); ++i) {
    if (IsSequence(scan, i)) taken[body.parameters()[i].value.id()] = in[i];
  }
  Values made = body.results();
  const auto place_of = [&](Value factor) {
    return std::find(made.begin() + CarryCount(scan), made.end(), factor) - made.begin();
  };
  std::unique_ptr<ir::Function> recording = ir::Copy(body);
  for (const auto& [carry, dot] : products) {
    for (size_t side = 0; side < dot->operands.size(); ++side) {
      const Value factor = dot->operands[side];
      if (taken.contains(factor.id()) || place_of(factor) < std::ssize(made)) continue;
      made.push_back(factor);
      recording->AddResult(recording->instructions()[dot->position].operands[side]);
    }
  }
  Values results =
      target.Append(Op::kScan, in, scan.attributes, {}, {std::move(recording)}).results;
  const auto over_time = [&](Value factor) {
    return taken.contains(factor.id()) ? taken[factor.id()] : results[place_of(factor)];
  };
  for (const auto& [carry, dot] : products) {
    const Value left = over_time(dot->operands.front()), right = over_time(dot->operands.back());
    results[carry] = in[carry] + OverTime(*dot, left, right);
  }
  results.resize(scan.results.size());
  return results;
}

}  // namespace

std::unique_ptr<ir::Function> SumAfterScans(const ir::Function& function) {
  return RemoveDeadCode(*ir::Rewrite(function, Hoist));
}

}  // namespace kerf::passes
