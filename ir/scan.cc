#include "ir/scan.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "kerf/ir/error.h"

namespace kerf::ir {
namespace {

std::vector<Value> Flattened(ScanValues values) {
  values.carries.insert(values.carries.end(), values.sequences.begin(), values.sequences.end());
  return values.carries;
}

}  // namespace

// The step is traced in the function itself, on stand-ins, and then outlined. That is what lets it
// use any value in sight. What it left behind is dead code.
ScanValues Scan(const ScanValues& initial, const std::function<ScanValues(const ScanValues&)>& step,
                bool backwards) {
  if (initial.sequences.empty() ||
      std::ranges::any_of(initial.sequences, [](Value x) { return x.rank() == 0; })) {
    throw Error("scan: needs a sequence to run along, and no scalar is one");
  }
  Function& function = initial.sequences[0].function();
  const std::string scope = function.scope();
  // Copied, so that the step cannot take them for the constants that they are made of.
  const auto stand_in = [&](const Type& type) {
    return Apply(Op::kCopy, {Full(function, type, 0)});
  };
  ScanValues stand_ins;
  for (const Value carry : initial.carries) stand_ins.carries.push_back(stand_in(carry.type()));
  // An element says where it is from, so that a gradient in the step can go back to the sequence.
  const Value time = stand_in({DType::kInt32, {}});
  int64_t length = kNone;
  for (const Value sequence : initial.sequences) {
    const Shape& shape = sequence.shape();
    stand_ins.sequences.push_back(
        shape[0] == 0 ? stand_in({sequence.dtype(), {shape.begin() + 1, shape.end()}})
                      : Gather(sequence, time, 0));
    length = std::max(length, shape[0]);
  }

  const size_t first = function.instructions().size();
  const ScanValues made = step(stand_ins);
  if (made.carries.size() != initial.carries.size()) {
    throw Error("scan: a step must return as many carries as it takes");
  }
  const auto [outlined, used] = OutlineFrom(function, first, Flattened(made));

  std::vector<Value> given = Flattened(stand_ins);
  std::vector<Value> operands = Flattened(initial);
  if (std::ranges::count(used, time) > 0) {
    given.push_back(time);
    operands.push_back(Iota(function, {DType::kInt32, {length}}, {0}));
  }
  auto body = std::make_shared<Function>();
  for (const Value value : given) body->AddInput(value.type());
  std::vector<Value> arguments;
  for (const Value value : used) {
    const size_t position = std::ranges::find(given, value) - given.begin();
    if (position == given.size()) operands.push_back(value);
    arguments.push_back(position == given.size() ? body->AddVariable(value.type())
                                                 : body->parameters()[position].value);
  }
  for (const Value result : Inline(*outlined, *body, arguments)) body->AddResult(result);

  function.set_scope(scope);
  const Attributes attributes = {
      .carries = std::ssize(initial.carries), .length = length, .backwards = backwards};
  const std::vector<Value> results =
      function.Append(Op::kScan, operands, attributes, {}, body).results;
  const auto sequences = results.begin() + attributes.carries;
  return {{results.begin(), sequences}, {sequences, results.end()}};
}

}  // namespace kerf::ir
