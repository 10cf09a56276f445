#include "ir/specialize.h"

#include "ir/ops/definition.h"
#include "ir/rewriter.h"

namespace kerf::ir {
namespace {

Type Substituted(const Type& type, const Bindings& bindings) {
  Sizes sizes = type.sizes();
  for (Dim& size : sizes) size = size.Substitute(bindings);
  return Type::Of(type.dtype, sizes, type.layout);
}

std::unique_ptr<Function> Substituted(const Function& function, const Bindings& bindings) {
  const auto retype = [&](const Type& type) { return Substituted(type, bindings); };
  Rewriter rewriter(function, function.parameters(), retype);
  for (const Instruction& op : function.instructions()) {
    Attributes attributes = op.attributes;
    ForEachField(attributes, [&]<typename T>(std::string_view /*name*/, T& field) {
      if constexpr (std::is_same_v<T, Dim>) field = field.Substitute(bindings);
    });
    Types types = TypesOf(op.results);
    for (Type& type : types) type = retype(type);
    const Regions regions =
        MapRegions(op, [&](const Function& region) { return Substituted(region, bindings); });
    rewriter.Replace(op, Clone(op, rewriter.function(), rewriter[op.operands],
                               {.attributes = attributes, .types = types, .regions = regions}));
  }
  return rewriter.Finish();
}

}  // namespace

std::unique_ptr<Function> Specialize(const Function& function, const std::vector<Shape>& inputs) {
  Types types;
  for (const Parameter& parameter : function.parameters()) {
    if (!parameter.is_variable) types.push_back(parameter.value.type());
  }
  Require(types.size() == inputs.size(), "The program takes {} inputs, but got {}.", types.size(),
          inputs.size());
  Bindings bindings;
  for (size_t i = 0; i < types.size(); ++i) {
    const Sizes sizes = types[i].sizes();
    for (size_t axis = 0; axis < std::min(sizes.size(), inputs[i].size()); ++axis) {
      if (const auto symbol = sizes[axis].symbol()) bindings.emplace(*symbol, inputs[i][axis]);
    }
  }
  for (size_t i = 0; i < types.size(); ++i) {
    Require(Substituted(types[i], bindings).shape == inputs[i],
            "The program's input {} is {}, but got shape {}.", i, ToString(types[i]),
            ShapeToString(inputs[i]));
  }
  return Substituted(function, bindings);
}

}  // namespace kerf::ir
