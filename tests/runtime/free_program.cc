#include "tests/runtime/free_program.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/rewriter.h"
#include "ir/specialize.h"
#include "ir/symbols.h"
#include "ir/verifier.h"

namespace kerf::runtime {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): programs are formulas in its words.
using Values = std::vector<Value>;

// Rebuilds a function with an expression wherever a number has stood for one before. Where that is
// mistaken, a shape rule throws or assumes a condition.
class Lifter {
 public:
  Lifter(int64_t number, const Dim& symbol) : expressions_{{number, symbol}} {}

  // `given` has the types of a body's parameters. `arguments` gets a number for each of the
  // result's.
  std::unique_ptr<Function> Lift(const Function& source, const std::vector<Type>& given,
                                 const std::vector<Array>& old_arguments,
                                 std::vector<Array>& arguments) {
    auto function = std::make_unique<Function>();
    Values mapped(source.value_count());
    const auto add = [&](Value old, const Type& type, bool is_variable) {
      return mapped[old.id()] =
                 is_variable ? function->AddVariable(type) : function->AddInput(type);
    };
    for (size_t i = 0; i < given.size(); ++i)
      add(source.parameters()[i].value, given[i], source.parameters()[i].is_variable);
    // A parameter is added when it is first used, by when more expressions are known.
    const auto map = [&](Value old) {
      if (mapped[old.id()]) return mapped[old.id()];
      const size_t position = source.PositionOf(old);
      const Type type = Guess(old.type());
      arguments.push_back(old_arguments[position]);
      return add(old, type, source.parameters()[position].is_variable && !type.is_symbolic());
    };
    for (const Instruction& op : source.instructions()) {
      Values in;
      std::ranges::transform(op.operands, std::back_inserter(in), map);
      if (op.op == Op::kConstant && given.empty() && Guess(op.result().type()).is_symbolic()) {
        add(op.result(), Guess(op.result().type()), /*is_variable=*/false);
        arguments.push_back(op.as<Literal>().value);
        continue;
      }
      for (size_t i = 0; const Value y : Clone(op, *function, in, ChangesFor(op, in))) {
        Learn(op.results[i], y);
        mapped[op.results[i++].id()] = y;
      }
    }
    for (const Value result : source.results()) function->AddResult(map(result));
    for (const auto& [variable, value] : source.updates()) {
      if (const Value own = map(variable);
          !own.type().is_symbolic() && own.type() == map(value).type())
        function->AddUpdate(own, map(value));
    }
    return function;
  }

 private:
  Dim Guess(int64_t number) const {
    const auto found = expressions_.find(number);
    return found != expressions_.end() ? found->second : number;
  }
  Type Guess(const Type& type) const {
    Sizes sizes;
    for (const int64_t size : type.shape) sizes.push_back(Guess(size));
    return Type::Of(type.dtype, sizes);
  }
  void Learn(Value old, Value lifted) {
    for (int axis = 0; axis < old.rank(); ++axis) {
      if (old.shape()[axis] > 3 && !lifted.size(axis).constant())
        expressions_.try_emplace(old.shape()[axis], lifted.size(axis));
    }
  }

  Sizes SizesFor(const Instruction& op, const Values& in) const {
    const Shape& old = op.result().shape();
    Sizes sizes = Guess(op.result().type()).sizes();
    for (size_t axis = 0; op.op == Op::kBroadcast && axis < op.axes().size(); ++axis) {
      if (op.operands[0].shape()[axis] != 1)
        sizes[op.axes()[axis]] = in[0].size(static_cast<int64_t>(axis));
    }
    for (int axis = 0; op.op == Op::kSlice && axis < std::ssize(sizes); ++axis) {
      const Dim growth = in[0].size(axis) - op.operands[0].size(axis);
      sizes[axis] = old[axis] + FloorDivide(growth, op.as<Strided>().strides[axis]);
    }
    if (op.op == Op::kReshape && ProductOf(sizes) != ProductOf(in[0].sizes()) &&
        ElementCount(old) > 0 && !old.empty()) {
      const auto longest = std::ranges::max_element(old);
      sizes = ToSizes(old);
      sizes[longest - old.begin()] =
          FloorDivide(ProductOf(in[0].sizes()), ElementCount(old) / *longest);
    }
    return sizes;
  }

  Changes ChangesFor(const Instruction& op, const Values& in) {
    if (op.op == Op::kConstant) return {};
    Changes changes = {.types = std::vector<Type>()};
    for (const Value y : op.results) changes.types->push_back(Guess(y.type()));
    changes.types->front() = Type::Of(op.result().dtype(), SizesFor(op, in));
    if (op.op == Op::kScan) {
      Recurrence recurrence = op.as<Recurrence>();
      recurrence.length = in[recurrence.carries].size(0);
      changes.attributes = recurrence;
    }
    changes.regions = MapRegions(op, [&](const Function& body) {
      std::vector<Type> given;
      for (size_t i = 0; i < body.parameters().size(); ++i) {
        if (!IsControlFlow(op.op)) {
          given.push_back(Guess(body.parameters()[i].value.type()));
        } else if (const Sizes sizes = in[i].sizes(); op.op == Op::kScan && IsSequence(op, i)) {
          given.push_back(Type::Of(in[i].dtype(), Sizes(sizes.begin() + 1, sizes.end())));
        } else {
          given.push_back(in[i].type());
        }
      }
      std::vector<Array> none;
      return Lift(body, given, {}, none);
    });
    return changes;
  }

  std::map<int64_t, Dim> expressions_;
};

// Of an input that has the symbol: some of its rows, as many as a parameter says, and the size.
void AddComputedSize(Function& function, std::vector<Array>& arguments, const Dim& symbol,
                     int64_t count) {
  const Value x = std::ranges::find_if(function.parameters(), [&](const Parameter& parameter) {
                    return std::ranges::count(parameter.value.sizes(), symbol) > 0;
                  })->value;
  function.AddResult(ValueOfSize(function, 2 * symbol + 1));
  if (x.type().size() > 3000 || x.type().size() == 0) return;
  arguments.emplace_back(Shape(), std::vector{count});
  const Value rows = Range(function.AddInput({DType::kInt64}), Dim::Symbol("count", 40));
  const Value padded =
      Concatenate({Convert(x, DType::kFloat32),
                   Full(function, Type::Of(DType::kFloat32, x.sizes()).WithSize(0, 1), 2)},
                  0);
  const Value picked = Gather(padded, rows, 0) * 0.5;
  function.AddResult(picked);
  function.AddResult(Sum(picked, {0}));
}

// The elements at the same positions, which begin again where there are too few.
Array Resized(const Array& old, const Shape& shape) {
  Array resized = Array::Uninitialized(shape, old.dtype());
  if (resized.size() == 0) return resized;
  std::vector<int64_t> sources = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t old_size = old.shape()[axis];
    std::vector<int64_t> longer;
    for (const int64_t outer : sources) {
      for (int64_t i = 0; i < shape[axis]; ++i)
        longer.push_back(outer * old_size + (i < old_size ? i : i % old_size));
    }
    sources = std::move(longer);
  }
  const size_t width = ByteSize(old.dtype());
  for (size_t i = 0; i < sources.size(); ++i)
    std::copy_n(old.bytes() + sources[i] * width, width, resized.bytes() + i * width);
  return resized;
}

std::optional<RandomProgram> InstanceAt(const Function& function,
                                        const std::vector<Array>& arguments, int64_t size) {
  const Bindings bindings = {{"n", size}};
  for (const Condition& condition : ConditionsOf(function)) {
    if (!condition.Holds(bindings)) return std::nullopt;
  }
  RandomProgram instance;
  std::vector<Shape> inputs;
  for (size_t i = 0; const Parameter& parameter : function.parameters()) {
    Shape shape;
    for (const Dim& each : parameter.value.sizes())
      shape.push_back(each.Substitute(bindings).most());
    if (std::ranges::any_of(shape, [](int64_t each) { return each < 0; })) return std::nullopt;
    instance.arguments.push_back(Resized(arguments[i++], shape));
    if (!parameter.is_variable) inputs.push_back(shape);
  }
  try {
    instance.function = SpecializeFor(function, inputs);
  } catch (const Error&) {
    return std::nullopt;  // With numbers, even an empty slice must begin inside its operand.
  }
  return instance;
}

}  // namespace

std::optional<FreeProgram> WithFreeSizes(const RandomProgram& program, uint32_t seed) {
  std::mt19937 random(seed);
  std::set<int64_t> sizes;
  for (const Array& argument : program.arguments)
    sizes.insert(argument.shape().begin(), argument.shape().end());
  std::vector<int64_t> candidates(sizes.upper_bound(1), sizes.end());
  std::ranges::shuffle(candidates, random);
  for (const int64_t number : candidates) {
    const int64_t bound = random() % 2 == 0 ? number : std::max<int64_t>(2 * number, 256);
    const Dim symbol = Dim::Symbol("n", bound);
    FreeProgram free;
    std::vector<Array> arguments;
    try {
      free.function =
          Lifter(number, symbol).Lift(*program.function, {}, program.arguments, arguments);
    } catch (const Error&) {
      continue;
    }
    if (!Verify(*free.function).ok() || SymbolsOf(*free.function).given != Sizes{symbol}) continue;
    if (random() % 4 == 0)
      AddComputedSize(*free.function, arguments, symbol,
                      static_cast<int64_t>(random() % 5) * 10 - random() % 2);
    // Beyond the original's size, sums may no longer be exact.
    for (const int64_t size :
         std::set<int64_t>{0, 1, 1 + static_cast<int64_t>(random() % number), number}) {
      if (auto instance = InstanceAt(*free.function, arguments, size))
        free.instances.emplace(size, *std::move(instance));
    }
    if (free.instances.size() > 1) return free;
  }
  return std::nullopt;
}

}  // namespace kerf::runtime
