#include "python/tensors.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "kerf/graph/keras_op.h"
#include "kerf/graph/registry.h"
#include "kerf/tensor/all_reduce.h"
#include "kerf/tensor/bits.h"
#include "kerf/tensor/fourier.h"
#include "kerf/tensor/front_end.h"
#include "kerf/tensor/indexing.h"
#include "kerf/tensor/name_scope.h"
#include "kerf/tensor/ops.h"
#include "kerf/training/adapt.h"
#include "kerf/training/distributed/distribution.h"
#include "python/arrays.h"
#include "python/sizes.h"
#include "python/turns.h"

namespace kerf::python {
namespace {

using List = std::vector<Tensor>;
using Text = const std::string&;

// An eager op may compile and run. One that is traced is not worth giving up the GIL for.
template <typename Work>
auto Op(const Work& work) {
  if (front_end::IsTracing()) return work();
  const LoneTurn turn;
  return work();
}

template <typename Result, typename... Arguments>
auto Op(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) { return Op([&] { return function(arguments...); }); };
}

Config ConfigFrom(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::int_>(value)) return nb::cast<int64_t>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (nb::hasattr(value, "tolist")) return ConfigFrom(CallPython(value.attr("tolist")));
  Config::List items;
  for (const nb::handle item : value) items.push_back(ConfigFrom(item));
  return items;
}

// It gives a tensor or a list of them.
nb::object CallKerasOp(Text name, const List& operands, const nb::dict& settings) {
  Arguments arguments;
  for (const auto [key, value] : settings) {
    if (nb::isinstance<Tensor>(value)) {
      arguments.tensors[nb::cast<std::string>(key)] = nb::cast<Tensor>(value);
    } else if (!value.is_none()) {
      arguments.values.Set(nb::cast<std::string>(key), ConfigFrom(value));
    }
  }
  const Tensors results = Op([&] { return front_end::CallKerasOp(name, operands, arguments); });
  return results.is_leaf() ? nb::cast(results.leaf()) : nb::cast(results.Flatten());
}

Index IndexFrom(nb::handle key) {
  if (key.is_none()) return kNewAxis;
  if (!nb::isinstance<nb::slice>(key)) return nb::cast<int64_t>(key);
  const auto end = [&](const char* name) {
    const nb::object given = key.attr(name);
    return given.is_none() ? std::nullopt : std::optional(SizeFrom(given));
  };
  return Range{end("start"), end("stop"),
               nb::cast<std::optional<int64_t>>(key.attr("step")).value_or(1)};
}

// The key holds integers, slices and None.
Tensor Item(const Tensor& x, const nb::list& key) {
  std::vector<Index> indices;
  for (const nb::handle part : key) indices.push_back(IndexFrom(part));
  return Op([&] { return GetItem(x, indices); });
}

Tensor Number(nb::handle number) {
  if (nb::isinstance<nb::bool_>(number)) return nb::cast<bool>(number);
  return nb::isinstance<nb::float_>(number) ? Tensor(nb::cast<double>(number))
                                            : Tensor(SizeFrom(number));
}

nb::tuple ShapeOf(const Tensor& x, nb::handle wrap) {
  nb::list shape;
  for (const Size& size : x.sizes()) shape.append(ToPython(size, wrap));
  return nb::tuple(shape);
}

nb::object Numbers(const Tensor& x) {
  const std::optional<Array> known = Op([&] { return front_end::ValueIfKnown(x); });
  return known ? ToPython(*known) : nb::none();
}

void BindClasses(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("number", Number)
      .def_static("copy_of",
                  [](nb::handle array) { return Tensor(Loan().Borrow(array).leaf().Clone()); })
      .def("shape", ShapeOf)
      .def("dtype", [](const Tensor& x) { return std::string(DTypeName(x.dtype())); })
      .def("numpy", Numbers);
  nb::class_<Variable, Tensor>(module, "Variable")
      .def_static("holding", Op(front_end::VariableFrom))
      .def("set_trainable", &Variable::set_trainable)
      .def("read", Op(+[](const Variable& self) { return self.Read(); }))
      .def("assign", Op(+[](const Variable& self, const Tensor& value) { self.Assign(value); }));
  using Scope = std::optional<NameScope>;
  struct OpenScope : Scope {
    explicit OpenScope(Text name) : Scope(std::in_place, name) {}
  };
  nb::class_<OpenScope>(module, "NameScope")
      .def(nb::init<Text>())
      .def("close", [](OpenScope& self) { self.reset(); });
}

// The layers of Keras's own that it computes with TensorFlow.
void BindStockLayers(nb::module_& module) {
  nb::class_<Ref<Layer>>(module, "StockLayer")
      .def_static("from_json",
                  Op(+[](Text json) { return DeserializeLayer(Config::FromJson(json)); }))
      .def("options", [](const Ref<Layer>& self) { return self->GetConfig().ToJson(); })
      .def("call", Op(+[](const Ref<Layer>& self, const List& inputs) {
             return self(inputs.size() == 1 ? Tensors(inputs[0]) : Tensors(inputs));
           }))
      .def("adapt", Op(+[](const Ref<Layer>& self, const List& batches) {
             size_t next = 0;
             const auto generate = [&]() -> std::optional<Samples> {
               return next < batches.size() ? std::optional(Samples{batches[next++].ToArray()})
                                            : std::nullopt;
             };
             Adapt(self, Data(generate, {.prefetch = 0}));
           }));
}

// Their sizes may be free, which no setting of a keras.ops can be.
void BindOpsOnSizes(nb::module_& module) {
  module.def("full", [](nb::handle shape, double value, Text dtype) {
    return Op(Full)(SizesFrom(shape), value, DTypeNamed(dtype));
  });
  module.def("arange",
             [](nb::handle stop) { return Op([size = SizeFrom(stop)] { return Arange(size); }); });
  module.def("unknown", [](nb::handle shape, Text dtype) {
    return front_end::Unknown(SizesFrom(shape), DTypeNamed(dtype));
  });
  module.def("uniform", [](const Tensor& state, nb::handle shape, Text dtype) {
    return Op(front_end::UniformFrom)(state, SizesFrom(shape), DTypeNamed(dtype));
  });
  module.def("reshape",
             [](const Tensor& x, nb::handle shape) { return Op(Reshape)(x, SizesFrom(shape)); });
  module.def("broadcast_to", [](const Tensor& x, nb::handle shape) {
    return Op(BroadcastTo)(x, SizesFrom(shape));
  });
  module.def("dynamic_slice", [](const Tensor& x, const List& starts, nb::handle shape) {
    return Op(DynamicSlice)(x, starts, SizesFrom(shape));
  });
  module.def("arange_to", Op(+[](const Tensor& stop) { return ArangeTo(stop); }));
  module.def("nonzero", Op(Nonzero));
}

// Those that are no keras.ops, or that no saved graph may hold.
void BindOtherOps(nb::module_& module) {
  module.def("checked", Op(front_end::Checked));
  module.def("maximum", Op(front_end::MaximumSharingTies));
  module.def("minimum", Op(front_end::MinimumSharingTies));

  module.def("bitwise_and", Op(BitwiseAnd));
  module.def("bitwise_or", Op(BitwiseOr));
  module.def("bitwise_xor", Op(BitwiseXor));
  module.def("left_shift", Op(LeftShift));
  module.def("right_shift", Op(RightShift));
  module.def("bitcast",
             Op(+[](const Tensor& x, Text dtype) { return Bitcast(x, DTypeNamed(dtype)); }));

  nb::enum_<ScatterMode>(module, "ScatterMode")
      .value("set", ScatterMode::kSet)
      .value("add", ScatterMode::kAdd)
      .value("mul", ScatterMode::kMultiply)
      .value("max", ScatterMode::kMax)
      .value("min", ScatterMode::kMin);
  module.def("get_item", Item);
  module.def("gather", Op(Gather));
  module.def("scatter", Op(Scatter));

  module.def("update_slice", Op(UpdateSlice));

  module.def("rfft", Op(Rfft));
  module.def("irfft", Op(Irfft));

  module.def("all_reduce", Op(AllReduce));
  module.def("distribute", Op(+[] {
               const auto [rank, count] = Distribute();
               return std::pair(rank, count);
             }));
}

}  // namespace

DType DTypeNamed(const std::string& name) {
  if (const std::optional<DType> dtype = ParseDType(name)) return *dtype;
  throw Error("Kerf has no tensors of the type " + name + ". Use a float, an integer or bool.");
}

TensorFunction TracedBy(nb::handle function) {
  return [function](const Tensors& inputs) -> Tensors {
    const WithGil gil;
    const nb::object outputs = CallPython(function, inputs.Flatten());
    if (!nb::isinstance<nb::dict>(outputs)) return nb::cast<List>(outputs);
    Tensors map;
    for (const auto [key, value] : nb::borrow<nb::dict>(outputs))
      map.Set(nb::cast<std::string>(key), nb::cast<Tensor>(value));
    return map;
  };
}

TensorFunction TracedAsProgramBy(nb::handle function) {
  return [traced = TracedBy(function)](const Tensors& inputs) {
    try {
      return traced(inputs);
    } catch (const nb::python_error& error) {
      const auto is_free = [](const Tensor& x) {
        return std::ranges::any_of(x.sizes(), &Size::is_free);
      };
      const WithGil gil;
      if (!error.matches(PyExc_Exception) || std::ranges::none_of(inputs.Flatten(), is_free)) throw;
      throw Error(nb::str(error.value()).c_str());
    }
  };
}

void BindTensors(nb::module_& module) {
  BindSizes(module);
  BindClasses(module);
  module.def("keras_op", CallKerasOp);
  BindStockLayers(module);
  BindOpsOnSizes(module);
  BindOtherOps(module);
}

}  // namespace kerf::python
