// Ops that run regions: the recurrence `scan`, the loops `map`, `parallel` and `while`, and the
// branch `if`.
#include "ir/control_flow.h"

#include <algorithm>

#include "ir/cost.h"
#include "ir/interpreter.h"
#include "ir/ops/definition.h"
#include "ir/symbols.h"

namespace kerf::ir {
namespace {

// A size that a region computes may differ each time, and means nothing afterwards.
Types ResultsOf(const Function& region) {
  Types types = TypesOf(region.results());
  for (const Dim& computed : SymbolsOf(region).computed) {
    for (const Type& type : types) {
      for (const Dim& size : type.symbolic) {
        Require(std::ranges::count(size.symbols(), computed.symbol()) == 0,
                "a size that depends on values cannot leave a loop or a branch");
      }
    }
  }
  return types;
}

void RequireLoopBody(const Instruction& loop, const Function& body) {
  const std::vector<Parameter>& parameters = body.parameters();
  Require(loop.operands.size() == parameters.size() && !body.results().empty(),
          "the body needs a parameter for each operand, and a result");
  Require(std::ranges::is_sorted(parameters, {}, &Parameter::is_variable), "invariants come last");
  const int64_t carries = CarryCount(loop);
  Require(carries >= 0 && carries <= std::ssize(body.results()) &&
              carries <= std::ranges::count(parameters, false, &Parameter::is_variable),
          "the body cannot have {} carries", carries);
  const Types results = ResultsOf(body), operands = TypesOf(loop.operands);
  RequireTypes({results.begin(), results.begin() + carries},
               {operands.begin(), operands.begin() + carries}, "carry");
}

int64_t CountTrips(const Instruction& op) {
  // A loop's bound may be far beyond its trips, and callers add such counts up.
  constexpr double kMost = 0x1p53;
  double count = 0;
  for (size_t i = 0; i < op.regions.size(); ++i) {
    count += static_cast<double>(TripCount(op, i)) *
             static_cast<double>(Multiplications(*op.regions[i]));
  }
  return static_cast<int64_t>(std::min(count, kMost));
}

Types InferScan(const Instruction& scan, const Types& /*declared*/) {
  const auto& at = scan.as<Recurrence>();
  RequireLoopBody(scan, scan.body());
  Require(MayBeAtMost(0, at.length), "the length cannot be negative");
  Types elements = TypesOf(scan.operands);
  for (size_t i = 0; i < elements.size(); ++i) {
    if (!IsSequence(scan, i)) continue;
    const Sizes sizes = elements[i].sizes();
    Require(!sizes.empty() && elements[i].layout.row_major(), "a sequence needs a first axis");
    Unify({sizes[0]}, {at.length});
    elements[i] = Type::Of(elements[i].dtype, {sizes.begin() + 1, sizes.end()});
  }
  RequireTypes(elements, ParameterTypes(scan.body()), "operand");
  Types results = TypesOf(scan.body().results());
  for (Type& type : std::span(results).subspan(at.carries)) {
    type = Type::Of(type.dtype, Join({at.length}, type.sizes()), type.layout);
  }
  return results;
}

Arrays EvaluateScan(const Instruction& scan, const Arrays& operands) {
  const auto& at = scan.as<Recurrence>();
  const int64_t length = at.length.most();
  Arrays arguments = operands;
  Arrays results(operands.begin(), operands.begin() + at.carries);
  for (size_t i = at.carries; i < scan.results.size(); ++i) {
    results.push_back(Array::Uninitialized(scan.results[i].shape(), scan.results[i].dtype()));
  }
  for (int64_t trip = 0; trip < length; ++trip) {
    const int64_t time = at.backwards ? length - 1 - trip : trip;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!IsSequence(scan, i)) continue;
      arguments[i] =
          operands[i].Rows(time, time + 1).Reshape(scan.body().parameters()[i].value.shape());
    }
    const Arrays made = Interpret(scan.body(), arguments).results;
    for (size_t i = 0; i < made.size(); ++i) {
      if (IsCarry(scan, i)) {
        arguments[i] = results[i] = made[i];
      } else {
        std::copy_n(made[i].bytes(), made[i].byte_size(), results[i].Rows(time, time + 1).bytes());
      }
    }
  }
  return results;
}

Types InferMap(const Instruction& map, const Types& declared) {
  const auto& at = map.as<Recurrence>();
  Require(at.carries == 0 && !at.backwards, "has no carries and no direction");
  return InferScan(map, declared);
}

// The parts, one after another in row-major order, must make up the whole.
void RequireParts(const Type& whole, const Type& part, const Type& last, int64_t count) {
  for (const Type* type : {&whole, &part, &last}) {
    RequireSameDType(whole, *type);
    Require(type->layout.row_major(), "only row-major values are cut into parts");
  }
  Require(MayBeEqual(ProductOf(part.sizes()) * (count - 1) + ProductOf(last.sizes()),
                     ProductOf(whole.sizes())),
          "the {} parts do not make up the whole", count);
}

Types InferParallel(const Instruction& loop, const Types& declared) {
  const int64_t count = loop.as<Parts>().count;
  const Function &body = loop.body(), &last = *loop.regions.back();
  Require(count >= std::ssize(loop.regions), "needs a part for each region");
  for (const auto& region : loop.regions) {
    RequireLoopBody(loop, *region);
    Require(region->results().size() == declared.size(), "its results' types must be stated");
  }
  for (size_t i = 0; i < loop.operands.size(); ++i) {
    const Type& operand = loop.operands[i].type();
    const Parameter &own = body.parameters()[i], &lasts = last.parameters()[i];
    Require(own.is_variable == lasts.is_variable, "its regions differ in their invariants");
    if (own.is_variable) {
      RequireTypes({own.value.type(), lasts.value.type()}, {operand, operand}, "invariant");
    } else {
      RequireParts(operand, own.value.type(), lasts.value.type(), count);
    }
  }
  for (size_t i = 0; i < declared.size(); ++i) {
    RequireParts(declared[i], body.results()[i].type(), last.results()[i].type(), count);
  }
  return declared;
}

Arrays EvaluateParallel(const Instruction& loop, const Arrays& operands) {
  const int64_t count = loop.as<Parts>().count;
  Arrays results;
  for (const Value y : loop.results) results.push_back(Array::Uninitialized(y.shape(), y.dtype()));
  for (int64_t part = 0; part < count; ++part) {
    const Function& region = part + 1 < count ? loop.body() : *loop.regions.back();
    const auto cut = [&](const Array& whole, Value usual, Value own) {
      const int64_t first = part * usual.type().size();
      return whole.Reshape({whole.size()})
          .Rows(first, first + own.type().size())
          .Reshape(own.shape());
    };
    Arrays arguments = operands;
    for (size_t i = 0; i < operands.size() && IsSequence(loop, i); ++i) {
      arguments[i] =
          cut(operands[i], loop.body().parameters()[i].value, region.parameters()[i].value);
    }
    const Arrays made = Interpret(region, arguments).results;
    for (size_t i = 0; i < made.size(); ++i) {
      std::copy_n(made[i].bytes(), made[i].byte_size(),
                  cut(results[i], loop.body().results()[i], region.results()[i]).bytes());
    }
  }
  return results;
}

void RequireCondition(const Instruction& op) {
  Require(op.operands[0].type() == Type{DType::kBool}, "the condition must be a bool scalar");
}

Types InferWhile(const Instruction& loop, const Types& /*declared*/) {
  const auto [carries, most_trips] = loop.as<Repetition>();
  RequireCondition(loop);
  RequireLoopBody(loop, loop.body());
  RequireTypes(TypesOf(loop.operands), ParameterTypes(loop.body()), "operand");
  Require(
      carries == std::ssize(loop.body().results()) &&
          carries == std::ranges::count(loop.body().parameters(), false, &Parameter::is_variable),
      "the body takes carries and invariants, and returns carries");
  Require(most_trips >= 0, "the bound cannot be negative");
  return TypesOf(loop.body().results());
}

Arrays EvaluateWhile(const Instruction& loop, const Arrays& operands) {
  const auto [carries, most_trips] = loop.as<Repetition>();
  Arrays state = operands;
  for (int64_t trip = 0; state[0].At(0) != 0 && (most_trips == 0 || trip < most_trips); ++trip) {
    std::ranges::copy(Interpret(loop.body(), state).results, state.begin());
  }
  state.resize(carries);
  return state;
}

Types InferIf(const Instruction& branch, const Types& /*declared*/) {
  RequireCondition(branch);
  for (const auto& region : branch.regions) {
    RequireTypes(TypesOf(branch.operands), ParameterTypes(*region), "operand");
  }
  Types results = ResultsOf(branch.body());
  Require(!results.empty(), "needs a result");
  RequireTypes(ResultsOf(*branch.regions[1]), results, "result");
  return results;
}

Arrays EvaluateIf(const Instruction& branch, const Arrays& operands) {
  return Interpret(*branch.regions[operands[0].At(0) != 0 ? 0 : 1], operands).results;
}

}  // namespace

Definitions ControlFlowOps() {
  return {
      {.op = Op::kScan,
       .name = "scan",
       .operands = {0, Count::kAny},
       .traits = kControlFlow | kReadsAnyLayout,
       .attributes = Recurrence(),
       .regions = {1},
       .infer = InferScan,
       .evaluate = EvaluateScan,
       .multiplications = CountTrips},
      {.op = Op::kMap,
       .name = "map",
       .operands = {0, Count::kAny},
       .traits = kControlFlow,
       .attributes = Recurrence(),
       .regions = {1},
       .infer = InferMap,
       .evaluate = EvaluateScan,
       .multiplications = CountTrips},
      {.op = Op::kParallel,
       .name = "parallel",
       .operands = {0, Count::kAny},
       .traits = kControlFlow | kReadsAnyLayout,
       .attributes = Parts(),
       .regions = {1, 2},
       .infer = InferParallel,
       .evaluate = EvaluateParallel,
       .multiplications = CountTrips},
      {.op = Op::kWhile,
       .name = "while",
       .operands = {1, Count::kAny},
       .traits = kControlFlow | kReadsAnyLayout,
       .attributes = Repetition(),
       .regions = {1},
       .infer = InferWhile,
       .evaluate = EvaluateWhile,
       .multiplications = CountTrips},
      {.op = Op::kIf,
       .name = "if",
       .operands = {1, Count::kAny},
       .traits = kControlFlow | kReadsAnyLayout,
       .regions = {2},
       .infer = InferIf,
       .evaluate = EvaluateIf,
       .multiplications = CountTrips},
  };
}

}  // namespace kerf::ir
