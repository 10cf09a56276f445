#include "ir/specialize.h"

#include "ir/ops/definition.h"
#include "ir/rewriter.h"

namespace kerf::ir {
namespace {

// Makes the same types and ops with other sizes.
class Resizer {
 public:
  explicit Resizer(std::function<Dim(const Dim&)> resize) : resize_(std::move(resize)) {}
  explicit Resizer(const Bindings& bindings)
      : resize_([&bindings](const Dim& size) { return size.Substitute(bindings); }) {}

  Type operator()(const Type& type) const {
    if (!type.is_symbolic()) return type;
    Sizes sizes = type.sizes();
    for (Dim& size : sizes) size = resize_(size);
    return Type::Of(type.dtype, sizes, type.layout);
  }

  std::unique_ptr<Function> operator()(const Function& function) const {
    Rewriter rewriter(function, function.parameters(), *this);
    for (const Instruction& op : function.instructions())
      rewriter.Replace(op, Append(op, rewriter.function(), rewriter[op.operands]));
    return rewriter.Finish();
  }

  std::vector<Value> Append(const Instruction& op, Function& function,
                            std::vector<Value> operands) const {
    Attributes attributes = op.attributes;
    ForEachField(attributes, [&]<typename T>(std::string_view /*name*/, T& field) {
      if constexpr (std::is_same_v<T, Dim>) field = resize_(field);
      if constexpr (std::is_same_v<T, Extents>) {
        for (Dim& size : field) size = resize_(size);
      }
    });
    Types types = TypesOf(op.results);
    for (Type& type : types) type = (*this)(type);
    return Clone(
        op, function, std::move(operands),
        {.attributes = attributes, .types = types, .regions = MapRegions(op, std::cref(*this))});
  }

 private:
  std::function<Dim(const Dim&)> resize_;
};

}  // namespace

Bindings BindSizes(const std::vector<Type>& types, const std::vector<Shape>& shapes) {
  Require(types.size() == shapes.size(), "The program takes {} inputs, but got {}.", types.size(),
          shapes.size());
  Bindings bindings;
  for (size_t i = 0; i < types.size(); ++i) {
    const Sizes& sizes = types[i].symbolic;
    for (size_t axis = 0; axis < std::min(sizes.size(), shapes[i].size()); ++axis) {
      if (const auto symbol = sizes[axis].symbol()) bindings.emplace(*symbol, shapes[i][axis]);
    }
  }
  for (size_t i = 0; i < types.size(); ++i) {
    Require(Specialize(types[i], bindings).shape == shapes[i],
            "The program's input {} is {}, but got shape {}.", i, ToString(types[i]),
            ShapeToString(shapes[i]));
  }
  return bindings;
}

Type Specialize(const Type& type, const Bindings& bindings) { return Resizer(bindings)(type); }

std::unique_ptr<Function> Specialize(const Function& function, const Bindings& bindings) {
  return Resizer(bindings)(function);
}

std::unique_ptr<Function> Specialize(const Instruction& op, const Bindings& bindings) {
  const Resizer resize(bindings);
  auto function = std::make_unique<Function>();
  std::vector<Value> operands;
  for (const Value x : op.operands) operands.push_back(function->AddInput(resize(x.type())));
  for (const Value y : resize.Append(op, *function, operands)) function->AddResult(y);
  return function;
}

std::unique_ptr<Function> SpecializeFor(const Function& function,
                                        const std::vector<Shape>& inputs) {
  Types types;
  for (const Parameter& parameter : function.parameters()) {
    if (!parameter.is_variable) types.push_back(parameter.value.type());
  }
  return Specialize(function, BindSizes(types, inputs));
}

std::unique_ptr<Function> WithBound(const Function& function, const Dim& symbol, int64_t bound) {
  const Dim larger = Dim::Symbol(symbol.symbol().value_or(""), bound);
  const auto change = [&](const Dim& each) { return each == symbol ? larger : each; };
  return Resizer([&](const Dim& size) { return size.Replace(change); })(function);
}

}  // namespace kerf::ir
