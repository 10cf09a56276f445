#include "passes/differentiate.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <vector>

#include "ir/attention.h"
#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/dependence.h"
#include "ir/phases.h"
#include "ir/rewriter.h"
#include "kerf/base/error.h"
#include "passes/dead_code.h"
#include "passes/gradients.h"
#include "passes/legalize.h"
#include "passes/vectorize.h"

namespace kerf::passes {
namespace {

using ir::Function;
using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

std::unique_ptr<Function> ExpandGradients(const Function& function);

// The gradient for each of `xs`, given one for each of `ys`. Null stands for zero in both.
Values Backpropagate(const Values& ys, const Values& dys, const Values& xs);

Value OrZeros(Value gradient, Value like) { return gradient ? gradient : ir::ZerosLike(like); }

// A gradient for each operand; none for those that stand for the outputs.
Values CustomGradients(const Instruction& custom, Values arguments) {
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments[i] = OrZeros(arguments[i], custom.results[i]);
  arguments.insert(arguments.end(), custom.operands.begin(), custom.operands.end());
  Values gradients =
      ir::Inline(*ExpandGradients(custom.body()), custom.result().function(), arguments);
  gradients.insert(gradients.begin(), custom.results.size(), Value());
  return gradients;
}

// What a step keeps for the way back so as not to redo it: each product, with its bias.
Values Products(const Function& body) {
  const ir::Uses uses(body);
  Values products;
  for (const Instruction& instruction : body.instructions()) {
    if (instruction.op != Op::kDot && instruction.op != Op::kConv) continue;
    Value x = instruction.result();
    while (uses.only(x) && uses.only(x)->op == Op::kAdd) x = uses.only(x)->result();
    if (IsFloat(x.dtype()) && std::ranges::count(products, x) == 0) products.push_back(x);
  }
  return products;
}

// The same scan with more sequences, in case a gradient follows: each step's products, then the
// carries that it began with. Those that none needs are dead code.
Values AppendRecording(const Instruction& scan, const Function& step, const Values& operands,
                       Function& function) {
  std::unique_ptr<Function> body = ir::Copy(step);
  Values records = Products(*body);
  for (size_t i = 0; IsCarry(scan, i); ++i) records.push_back(body->parameters()[i].value);
  for (const Value record : records) body->AddResult(record);
  return function.Append(Op::kScan, operands, scan.attributes, {}, {std::move(body)}).results;
}

// The step of such a scan, which takes its products as further inputs. Gradients go round them.
std::unique_ptr<Function> GivenProducts(const Function& body, const Values& products) {
  ir::Rewriter rewriter(body);
  Values given;
  for (const Value product : products)
    given.push_back(rewriter.function().AddInput(product.type()));
  for (const Instruction& instruction : body.instructions()) {
    rewriter.Keep(instruction);
    const Value x = instruction.result();
    const size_t position = std::ranges::find(products, x) - products.begin();
    if (position == products.size()) continue;
    auto identity = std::make_shared<Function>();
    identity->AddResult(identity->AddInput(x.type()));
    for (int unused = 0; unused < 2; ++unused) identity->AddInput(x.type());
    rewriter.Replace(x, ir::CustomGradient({given[position]}, {rewriter[x]}, identity)[0]);
  }
  return rewriter.Finish();
}

// A scan the other way, which redoes the rest of each step from its records and sends the gradients
// back through it. The gradients of carries and of invariants are its carries.
//
// The scan must be one from AppendRecording.
Values ScanGradients(const Instruction& scan, const Values& dys, const std::vector<bool>& varies) {
  const int64_t carries = CarryCount(scan);
  const int64_t product_count = std::ssize(Products(scan.body()));
  const auto products_among = [&](const Values& results) {
    return Values(results.end() - carries - product_count, results.end() - carries);
  };
  const std::unique_ptr<Function> step =
      GivenProducts(scan.body(), products_among(scan.body().results()));
  std::vector<size_t> wanted;
  ir::ScanValues initial = {.sequences = {scan.results.end() - carries, scan.results.end()}};
  for (size_t i = 0; i < scan.operands.size(); ++i) {
    const Value operand = scan.operands[i];
    if (IsSequence(scan, i)) initial.sequences.push_back(operand);
    if (!(IsCarry(scan, i) ? IsFloat(operand.dtype()) : varies[operand.id()])) continue;
    wanted.push_back(i);
    if (!IsSequence(scan, i))
      initial.carries.push_back(OrZeros(IsCarry(scan, i) ? dys[i] : Value(), operand));
  }
  std::ranges::copy(products_among(scan.results), std::back_inserter(initial.sequences));
  for (size_t i = carries; i < dys.size(); ++i) {
    if (dys[i]) initial.sequences.push_back(dys[i]);
  }

  const auto step_back = [&](const ir::ScanValues& given) {
    auto element = given.sequences.begin();
    Values arguments;
    for (size_t i = 0; i < scan.operands.size(); ++i) {
      // A copy, so that the gradient stops here even if one invariant was made from another.
      arguments.push_back(scan.body().parameters()[i].is_variable
                              ? ir::Apply(Op::kCopy, {scan.operands[i]})
                              : *element++);
    }
    for (int64_t i = 0; i < product_count; ++i) arguments.push_back(*element++);
    const Values results = ir::Inline(*step, scan.result().function(), arguments);
    Values seeds, xs;
    auto carried = given.carries.begin();
    for (size_t i = 0; i < results.size(); ++i) {
      const bool seeded =
          IsCarry(scan, i) ? IsFloat(results[i].dtype()) : static_cast<bool>(dys[i]);
      seeds.push_back(!seeded ? Value() : (IsCarry(scan, i) ? *carried++ : *element++));
    }
    for (const size_t i : wanted) xs.push_back(arguments[i]);
    const Values gradients = Backpropagate(results, seeds, xs);
    ir::ScanValues next;
    for (size_t k = 0; k < wanted.size(); ++k) {
      Value gradient = OrZeros(gradients[k], xs[k]);
      if (scan.body().parameters()[wanted[k]].is_variable) gradient = gradient + *carried++;
      (IsSequence(scan, wanted[k]) ? next.sequences : next.carries).push_back(gradient);
    }
    return next;
  };
  // A scan that reads no sequence still needs something to run along.
  initial.sequences.push_back(
      ir::Iota(scan.result().function(), ir::Type::Of(DType::kInt32, {LengthOf(scan)}), {0}));
  ir::Scan(initial, step_back, !scan.as<ir::Recurrence>().backwards);
  const Instruction& back = scan.result().function().instructions().back();
  const Values summed = AppendRecording(back, back.body(), back.operands, scan.result().function());

  Values gradients(scan.operands.size());
  auto carry = summed.begin();
  auto sequence = summed.begin() + CarryCount(back);
  for (const size_t i : wanted) gradients[i] = IsSequence(scan, i) ? *sequence++ : *carry++;
  return gradients;
}

// A gradient for each operand that varies, through what `redo` makes of them. They are copied, so
// that the gradient stops there even if one was made from another.
Values GradientsByRedoing(const Instruction& op, const Values& dys, const std::vector<bool>& varies,
                          const std::function<Values(const Values&)>& redo) {
  Values arguments, xs;
  for (const Value x : op.operands) {
    arguments.push_back(varies[x.id()] ? xs.emplace_back(ir::Apply(Op::kCopy, {x})) : x);
  }
  Values gradients = Backpropagate(redo(arguments), dys, xs);
  std::ranges::transform(gradients, xs, gradients.begin(), OrZeros);
  return gradients;
}

// The same branch is taken again, and its gradient after it.
Values IfGradients(const Instruction& branch, const Values& dys, const std::vector<bool>& varies) {
  const auto through = [&](size_t region) {
    return [&, region] {
      return GradientsByRedoing(branch, dys, varies, [&](const Values& arguments) {
        return ir::Inline(*branch.regions[region], branch.result().function(), arguments);
      });
    };
  };
  return ir::If(branch.operands[0], through(0), through(1));
}

// The loop is redone as a scan of as many iterations as its bound, of which the last may be idle.
Values WhileGradients(const Instruction& loop, const Values& dys, const std::vector<bool>& varies) {
  const auto [carries, most_trips] = loop.as<ir::Repetition>();
  if (most_trips == 0) {
    throw Error(
        fmt::format("The loop in \"{}\" has a gradient only if its trips have a bound. Give it "
                    "one, or stop the gradient there.",
                    loop.scope));
  }
  Function& function = loop.result().function();
  return GradientsByRedoing(loop, dys, varies, [&](const Values& arguments) {
    const auto iterate = [&](const ir::ScanValues& given) {
      const Values all = ir::Join(given.carries, {arguments.begin() + carries, arguments.end()});
      const auto trip = [&] { return ir::Inline(loop.body(), function, all); };
      return ir::ScanValues{ir::If(given.carries[0], trip, [&] { return given.carries; })};
    };
    const Value trips = ir::Iota(function, {DType::kInt32, {most_trips}}, {0});
    ir::Scan({{arguments.begin(), arguments.begin() + carries}, {trips}}, iterate);
    const Instruction& scan = function.instructions().back();
    Values ends = AppendRecording(scan, scan.body(), scan.operands, function);
    ends.resize(carries);
    return ends;
  });
}

// The kernel gives no gradient for a bias, and has none of its own. The expansion has both.
Values AttentionGradients(const Instruction& op, const Values& dys,
                          const std::vector<bool>& varies) {
  const auto is_varied = [&](Value x) { return varies[x.id()]; };
  if (op.op == Op::kAttentionGrad ||
      std::ranges::any_of(ir::AttentionInputs::Of(op.op, op.operands).modifiers, is_varied)) {
    return GradientsByRedoing(op, dys, varies, [&](const Values& in) { return Expand(op, in); });
  }
  Values gradients;
  for (size_t i = 0;
       const Value gradient : ir::AttentionGradients(op, OrZeros(dys[0], op.result()))) {
    if (is_varied(op.operands[i++])) gradients.push_back(gradient);
  }
  return gradients;
}

Values OperandGradients(const Instruction& instruction, const Values& dys,
                        const std::vector<bool>& varies) {
  Values gradients(instruction.operands.size());
  if (std::ranges::count(dys, Value()) == std::ssize(dys) ||
      std::ranges::none_of(instruction.operands, [&](Value x) { return varies[x.id()]; })) {
    return gradients;
  }
  instruction.result().function().set_scope(ir::GradientScope(instruction));
  if (instruction.op == Op::kCustomGradient) return CustomGradients(instruction, dys);
  if (instruction.op == Op::kScan) return ScanGradients(instruction, dys, varies);
  Values redone;
  if (Has(instruction.op, ir::kAttends)) redone = AttentionGradients(instruction, dys, varies);
  if (instruction.op == Op::kIf) redone = IfGradients(instruction, dys, varies);
  if (instruction.op == Op::kWhile) redone = WhileGradients(instruction, dys, varies);
  for (size_t i = 0, next = 0; i < gradients.size(); ++i) {
    if (!varies[instruction.operands[i].id()]) continue;
    gradients[i] = redone.empty() ? OperandGradient(instruction, dys, i) : redone[next++];
  }
  return gradients;
}

Values Backpropagate(const Values& ys, const Values& dys, const Values& xs) {
  Function& function = ys[0].function();
  // No gradient is built for the rest, such as frozen weights.
  const std::vector<bool> varies = ir::Varying(function, xs);
  const int64_t end = std::ssize(function.instructions());
  Values totals(function.value_count());
  const auto add = [&](const Values& values, const Values& shares) {
    for (size_t i = 0; i < values.size(); ++i) {
      Value& total = totals[values[i].id()];
      if (shares[i] && varies[values[i].id()]) total = total ? total + shares[i] : shares[i];
    }
  };
  const auto read = [&](Values values) {
    for (Value& value : values) value = totals[value.id()];
    return values;
  };
  add(ys, dys);
  for (int64_t position = end - 1; position >= 0; --position) {
    const Instruction& instruction = function.instructions()[position];
    add(instruction.operands, OperandGradients(instruction, read(instruction.results), varies));
  }
  return read(xs);
}

// Gradients in the body are each element's own, so they come first. The second expansion gives the
// vectorized scans their records, for the gradients that are taken through the map.
Values ExpandMap(const Instruction& map, const Values& operands, Function& target) {
  const std::unique_ptr<Function> body = RemoveDeadCode(*ExpandGradients(map.body()));
  return ir::Inline(*ExpandGradients(*Vectorize(*body, LengthOf(map))), target, operands);
}

std::unique_ptr<Function> ExpandGradients(const Function& function) {
  return ir::Rewrite(function, [](const Instruction& old, const Values& in, Function& target) {
    if (old.op == Op::kMap) return ExpandMap(old, in, target);
    if (old.op == Op::kScan) return AppendRecording(old, *ExpandGradients(old.body()), in, target);
    if (IsControlFlow(old.op))
      return Clone(old, target, in, {.regions = MapRegions(old, ExpandGradients)});
    if (old.op != Op::kGradient) return Values();
    const Values xs(in.begin() + 1, in.end());
    Values gradients = Backpropagate({in[0]}, {ir::ScalarLike(in[0], 1)}, xs);
    std::ranges::transform(gradients, xs, gradients.begin(), OrZeros);
    return gradients;
  });
}

std::unique_ptr<Function> DropMarkers(const Function& function) {
  return ir::Rewrite(function, [](const Instruction& old, const Values& in, Function& target) {
    if (IsControlFlow(old.op))
      return Clone(old, target, in, {.regions = MapRegions(old, DropMarkers)});
    const bool marker = old.op == Op::kStopGradient || old.op == Op::kCustomGradient;
    return marker ? Values(in.begin(), in.begin() + std::ssize(old.results)) : Values();
  });
}

bool TakesGradientOfNarrowFloats(const Function& function) {
  const auto has = [&](const auto& is) {
    return std::ranges::any_of(function.instructions(),
                               [&](const Instruction& op) { return AnyWithin(op, is); });
  };
  return has([](const Instruction& op) { return op.op == Op::kGradient; }) &&
         has([](const Instruction& op) { return IsNarrowFloat(op.result().dtype()); });
}

}  // namespace

// The markers outlast the first sweep, since a later gradient may cross them again.
std::unique_ptr<Function> Differentiate(const Function& function) {
  std::unique_ptr<Function> live = RemoveDeadCode(function);
  // A gradient's formula would overflow in float16, where the op itself does not.
  if (TakesGradientOfNarrowFloats(*live)) live = Legalize(*live);
  return RemoveDeadCode(*DropMarkers(*ExpandGradients(*live)));
}

}  // namespace kerf::passes
