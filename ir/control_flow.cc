#include "ir/control_flow.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "kerf/base/error.h"

namespace kerf::ir {
namespace {

std::vector<Value> Flattened(ScanValues values) {
  values.carries.insert(values.carries.end(), values.sequences.begin(), values.sequences.end());
  return values.carries;
}

// Adds to `values` those of `more` that it lacks.
void AddMissing(const std::vector<Value>& more, std::vector<Value>& values) {
  for (const Value x : more) {
    if (std::ranges::count(values, x) == 0) values.push_back(x);
  }
}

// The traced instructions as a function of `parameters`, of which all but the first so many are
// variables.
std::shared_ptr<const Function> RegionOf(const Outlined& traced,
                                         const std::vector<Value>& parameters, size_t inputs) {
  auto region = std::make_shared<Function>();
  for (const Value x : parameters) {
    region->parameters().size() < inputs ? region->AddInput(x.type())
                                         : region->AddVariable(x.type());
  }
  std::vector<Value> arguments;
  for (const Value x : traced.operands) {
    arguments.push_back(
        region->parameters()[std::ranges::find(parameters, x) - parameters.begin()].value);
  }
  for (const Value result : Inline(*traced.body, *region, arguments)) region->AddResult(result);
  return region;
}

// The body of a loop whose stand-ins are `given`. What else it uses is added to `operands`.
std::shared_ptr<const Function> LoopBody(const Outlined& traced, std::vector<Value> given,
                                         std::vector<Value>& operands) {
  const size_t inputs = given.size();
  AddMissing(traced.operands, given);
  operands.insert(operands.end(), given.begin() + static_cast<int64_t>(inputs), given.end());
  return RegionOf(traced, given, inputs);
}

// The step is traced in the function itself, on stand-ins, and then outlined. That is what lets it
// use any value in sight. What it left behind is dead code.
ScanValues AlongSequences(Op op, const ScanValues& initial,
                          const std::function<ScanValues(const ScanValues&)>& step,
                          bool backwards) {
  if (initial.sequences.empty() ||
      std::ranges::any_of(initial.sequences, [](Value x) { return x.rank() == 0; })) {
    throw Error("scan: needs a sequence to run along, and no scalar is one");
  }
  Function& function = initial.sequences[0].function();
  const std::string scope = function.scope();
  const auto stand_in = [&](const Type& type) { return StandIn(function, type); };
  ScanValues stand_ins;
  for (const Value carry : initial.carries) stand_ins.carries.push_back(stand_in(carry.type()));
  // An element says where it is from, so that a gradient in the step can go back to the sequence.
  const Value time = stand_in({DType::kInt32, {}});
  Dim length = Dim::Unknown();
  for (const Value sequence : initial.sequences) {
    const Sizes sizes = sequence.sizes();
    stand_ins.sequences.push_back(
        sizes[0] == 0 ? stand_in(Type::Of(sequence.dtype(), {sizes.begin() + 1, sizes.end()}))
                      : Gather(sequence, time, 0));
    if (length.is_unknown()) length = sizes[0];
  }

  const size_t first = function.instructions().size();
  const ScanValues made = step(stand_ins);
  if (made.carries.size() != initial.carries.size()) {
    throw Error("scan: a step must return as many carries as it takes");
  }
  const Outlined traced = OutlineFrom(function, first, Flattened(made));

  std::vector<Value> given = Flattened(stand_ins);
  std::vector<Value> operands = Flattened(initial);
  if (std::ranges::count(traced.operands, time) > 0) {
    given.push_back(time);
    operands.push_back(Iota(function, Type::Of(DType::kInt32, {length}), {0}));
  }
  const auto body = LoopBody(traced, given, operands);

  function.set_scope(scope);
  const Recurrence attributes = {std::ssize(initial.carries), length, backwards};
  const std::vector<Value> results = function.Append(op, operands, attributes, {}, {body}).results;
  const auto sequences = results.begin() + attributes.carries;
  return {{results.begin(), sequences}, {sequences, results.end()}};
}

}  // namespace

Value StandIn(Function& function, const Type& type) {
  return Apply(Op::kCopy, {Full(function, type, 0)});
}

ScanValues Scan(const ScanValues& initial, const std::function<ScanValues(const ScanValues&)>& step,
                bool backwards) {
  return AlongSequences(Op::kScan, initial, step, backwards);
}

std::vector<Value> Map(const std::vector<Value>& sequences,
                       const std::function<std::vector<Value>(const std::vector<Value>&)>& each) {
  const auto step = [&](const ScanValues& given) { return ScanValues{{}, each(given.sequences)}; };
  return AlongSequences(Op::kMap, {{}, sequences}, step, /*backwards=*/false).sequences;
}

std::vector<Value> If(Value condition, const Branch& if_true, const Branch& if_false) {
  Function& function = condition.function();
  const std::string scope = function.scope();
  std::vector<Outlined> branches;
  std::vector<Value> operands = {condition};
  for (const Branch* branch : {&if_true, &if_false}) {
    const size_t first = function.instructions().size();
    const std::vector<Value> results = (*branch)();
    AddMissing(branches.emplace_back(OutlineFrom(function, first, results)).operands, operands);
    function.set_scope(scope);
  }
  Regions regions;
  for (const Outlined& branch : branches)
    regions.push_back(RegionOf(branch, operands, operands.size()));
  return function.Append(Op::kIf, operands, {}, {}, regions).results;
}

std::vector<Value> While(const std::vector<Value>& initial,
                         const std::function<Value(const std::vector<Value>& state)>& condition,
                         const Iteration& iterate, std::optional<int64_t> most_trips) {
  if (most_trips == 0) return initial;
  std::vector<Value> operands = Join({condition(initial)}, initial);
  Function& function = operands[0].function();
  const std::string scope = function.scope();
  std::vector<Value> given;
  for (const Value carry : operands) given.push_back(StandIn(function, carry.type()));

  const size_t first = function.instructions().size();
  const std::vector<Value> next = iterate({given.begin() + 1, given.end()});
  const std::vector<Value> carries = Join({condition(next)}, next);
  const auto body = LoopBody(OutlineFrom(function, first, carries), given, operands);
  function.set_scope(scope);
  const Repetition attributes = {std::ssize(given), most_trips.value_or(0)};
  const std::vector<Value>& results =
      function.Append(Op::kWhile, operands, attributes, {}, {body}).results;
  return {results.begin() + 1, results.end()};
}

int64_t TripCount(const Instruction& op, size_t region) {
  if (op.op == Op::kWhile) return std::max<int64_t>(op.as<Repetition>().most_trips, 1);
  if (op.op == Op::kScan || op.op == Op::kMap) return LengthOf(op).most();
  if (op.op != Op::kParallel || region > 0) return 1;
  return op.as<Parts>().count - (std::ssize(op.regions) - 1);
}

}  // namespace kerf::ir
