#include "ir/interpreter.h"

#include "base/element.h"
#include "ir/builder.h"
#include "ir/ops/definition.h"
#include "ir/rewriter.h"
#include "ir/specialize.h"
#include "ir/symbols.h"

namespace kerf::ir {
namespace {

Type InDoubles(Type type) {
  if (type.dtype == DType::kFloat32) type.dtype = DType::kFloat64;
  return type;
}

}  // namespace

Outcome Interpret(const Function& function, const std::vector<Array>& arguments) {
  const std::vector<Parameter>& parameters = function.parameters();
  Require(arguments.size() == parameters.size(), "The program takes {} arguments, but got {}.",
          parameters.size(), arguments.size());
  Bindings bindings;
  if (function.has_symbols()) {
    std::vector<Shape> shapes;
    for (const Array& argument : arguments) shapes.push_back(argument.shape());
    bindings = BindSizes(ParameterTypes(function), shapes);
  }
  Arrays arrays(function.value_count());
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value parameter = parameters[i].value;
    const Type given = {arguments[i].dtype(), arguments[i].shape(), parameter.type().layout};
    Require(given == Specialize(parameter.type(), bindings),
            "The program's argument {} is {}, but got {}.", i, ToString(parameter.type()),
            ToString(given));
    arrays[parameter.id()] = arguments[i];
  }

  const Uses uses(function);
  for (const Instruction& instruction : function.instructions()) {
    Arrays operands;
    for (const Value operand : instruction.operands) operands.push_back(arrays[operand.id()]);
    const Arrays results = Evaluate(instruction, operands, bindings);
    if (instruction.op == Op::kRange)
      bindings[instruction.result().size(0).symbol().value_or("")] = results[0].size();
    for (size_t i = 0; i < results.size(); ++i) arrays[instruction.results[i].id()] = results[i];
    for (const Value operand : instruction.operands) {
      if (!uses.escapes(operand) && uses.of(operand).back() == &instruction) {
        arrays[operand.id()] = {};
      }
    }
  }

  Outcome outcome = {.sizes = bindings};
  for (const Value result : function.results()) outcome.results.push_back(arrays[result.id()]);
  for (const Update& update : function.updates()) {
    outcome.updates.push_back(arrays[update.value.id()]);
  }
  return outcome;
}

std::vector<Array> Evaluate(const Instruction& instruction, const std::vector<Array>& operands) {
  // The other axes of an empty tensor may be far too long to walk along.
  if (instruction.op != Op::kHostCall && std::ranges::all_of(instruction.results, IsEmpty)) {
    Arrays nothing;
    for (const Value y : instruction.results) nothing.push_back(Array::Zeros(y.shape(), y.dtype()));
    return nothing;
  }
  if (!IsComposite(instruction.op)) {
    Arrays results = Definition(instruction.op).evaluate(instruction, operands);
    for (Array& result : results) {
      if (result.dtype() != DType::kString) continue;
      // Its bytes are those of the operands, which it keeps alive.
      result = Array::Borrow(result.shape(), result.dtype(), result.bytes(),
                             std::make_shared<Arrays>(Join(operands, {result})));
    }
    return results;
  }
  // On narrow floats it rounds just once, as any other op does.
  Function expansion;
  std::vector<Value> inputs;
  for (const Value x : instruction.operands)
    inputs.push_back(Convert(expansion.AddInput(x.type()), ComputedAs(x.dtype())));
  for (size_t i = 0; const Value result : Expand(instruction, inputs))
    expansion.AddResult(Convert(result, instruction.results[i++].dtype()));
  return Interpret(expansion, operands).results;
}

std::vector<Array> Evaluate(const Instruction& instruction, const std::vector<Array>& operands,
                            const Bindings& bindings) {
  if (bindings.empty() || !HasSymbols(instruction)) return Evaluate(instruction, operands);
  Bindings known = bindings;
  // A gradient may have repeated it.
  AnyWithin(instruction, [&](const Instruction& op) {
    if (op.op == Op::kRange) known.erase(op.result().size(0).symbol().value_or(""));
    return false;
  });
  return Evaluate(Specialize(instruction, known)->instructions()[0], operands);
}

std::unique_ptr<Function> InFloat64(const Function& function) {
  Rewriter rewriter(function, function.parameters(), InDoubles);
  for (const Instruction& op : function.instructions()) {
    if (op.op == Op::kBitcast) {  // The bits are those of the narrower type.
      const Value narrow = Convert(rewriter[op.operands[0]], op.operands[0].dtype());
      const Value cast = Clone(op, rewriter.function(), {narrow})[0];
      rewriter.Replace(op.result(), Convert(cast, InDoubles(cast.type()).dtype));
      continue;
    }
    Types types = TypesOf(op.results);
    for (Type& type : types) type = InDoubles(type);
    Changes changes = {.types = types, .regions = MapRegions(op, InFloat64)};
    if (op.op == Op::kConstant)
      changes.attributes = Literal{op.as<Literal>().value.AsType(types[0].dtype)};
    rewriter.Replace(op, Clone(op, rewriter.function(), rewriter[op.operands], changes));
  }
  return rewriter.Finish();
}

}  // namespace kerf::ir
