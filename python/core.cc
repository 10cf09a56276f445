// The module kerf._core: the C++ API, as plainly as it can be bound. kerf/ gives it Keras's
// signatures, and passes options as JSON.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/wording.h"
#include "kerf/kerf.h"
#include "python/arrays.h"
#include "python/callbacks.h"
#include "python/options.h"
#include "python/programs.h"
#include "python/tensors.h"
#include "python/turns.h"

namespace kerf::python {
namespace {

using nb::literals::operator""_a;
using Names = std::vector<std::string>;

struct Handle {
  template <typename Work>
  auto Read(Work work) {
    const Turn turn(users, Turn::kReads);
    return work();
  }
  template <typename Work>
  auto Write(Work work, Turn::Kind kind = Turn::kWrites) {
    const Turn turn(users, kind);
    return work();
  }
  Optimizer& optimizer() const {
    if (const Ref<Optimizer> own = model->optimizer()) return *own;
    throw Error("Model \"" + model->name() + "\" has no optimizer. Give compile one.");
  }

  Ref<Model> model;
  Users users{};
};

// Binds a function of the model whose arguments and result hold nothing of Python's.
template <Turn::Kind kKind, typename Result, typename... Arguments>
auto InTurn(Result (*function)(Handle&, Arguments...)) {
  return [function](Handle& self, Arguments... arguments) {
    const Turn turn(self.users, kKind);
    return function(self, arguments...);
  };
}
constexpr auto kReading = [](auto function) { return InTurn<Turn::kReads>(+function); };
constexpr auto kWriting = [](auto function) { return InTurn<Turn::kWrites>(+function); };

Handle Load(const std::string& path, const std::string& json) {
  const Config config = Config::FromJson(json);
  LoadOptions o;
  OptionList(&config, nullptr)("weights", o.weights)("compile", o.compile)("inputs", o.inputs)(
      "outputs", o.outputs)("allow_fresh_weights", o.allow_fresh_weights)("freeze", o.freeze);
  for (const auto& [name, shape] : config.At("input_shapes").members())
    o.input_shapes[name] = shape.As<Shape>();
  const RuntimeOptions runtime = Read<RuntimeOptions>(config.At("runtime"));
  const LoneTurn turn;
  for (const std::string& plugin : config.Get<Names>("plugins")) LoadPlugin(plugin);
  Handle loaded = {LoadModel(path, o)};
  loaded.model->set_runtime_options(runtime);
  return loaded;
}

Callbacks Interruptible(const nb::list& described) {
  Callbacks callbacks = CallbacksFrom(described);
  callbacks.push_back(SignalCheck());
  return callbacks;
}

// The common case, with as little as can be round it.
nb::object PredictArray(Handle& self, nb::handle x, int64_t batch_size) {
  Loan loan;
  const Arrays inputs = loan.Borrow(x);
  PredictOptions options = {batch_size};
  const Shape& shape = inputs.leaf().shape();
  if (!shape.empty() && shape[0] > batch_size) options.callbacks = {SignalCheck()};
  return ToPython(self.Read([&] { return self.model->PredictAll(inputs, options); }));
}

nb::object Predict(Handle& self, nb::handle source, int64_t batch_size,
                   std::optional<int64_t> steps, const nb::list& callbacks) {
  Loan loan;
  const Data data = DataFrom(source, loan);
  const PredictOptions options = {batch_size, steps, Interruptible(callbacks)};
  return ToPython(self.Read([&] { return self.model->PredictAll(data, options); }));
}

Logs Evaluate(Handle& self, nb::handle source, int64_t batch_size, std::optional<int64_t> steps,
              const nb::list& callbacks) {
  Loan loan;
  const Data data = DataFrom(source, loan);
  const EvaluateOptions options = {
      .batch_size = batch_size, .steps = steps, .callbacks = Interruptible(callbacks)};
  return self.Write([&] { return self.model->Evaluate(data, options); }, Turn::kRuns);
}

History Fit(Handle& self, nb::handle source, nb::handle held_out, const ClassWeights& class_weight,
            const nb::list& callbacks, const std::string& json) {
  Loan loan;
  const Data data = DataFrom(source, loan);
  const FitOptions o =
      Read<FitOptions>(Config::FromJson(json), {.callbacks = Interruptible(callbacks),
                                                .validation_data = DataFrom(held_out, loan),
                                                .class_weight = class_weight});
  return self.Write([&] { return self.model->Fit(data, o); }, Turn::kRuns);
}

Logs Step(Handle& self, nb::handle batch, bool trains, const ClassWeights& class_weight) {
  Loan loan;
  const Samples samples = SamplesFrom(batch, loan);
  const auto step = trains ? &Model::TrainOnBatch : &Model::TestOnBatch;
  return self.Write([&] {
    return (*self.model.*step)(samples.x, samples.y, {samples.sample_weight, class_weight});
  });
}

std::vector<Variable> VariablesOf(const Handle& self, bool of_optimizer) {
  return of_optimizer ? self.optimizer().variables() : self.model->weights();
}

nb::object Values(Handle& self, bool of_optimizer) {
  return ToPython(self.Read([&] {
    std::vector<Array> values;
    for (const Variable& variable : VariablesOf(self, of_optimizer))
      values.push_back(variable.value());
    return Arrays(values);
  }));
}

void SetWeights(Handle& self, const nb::list& weights) {
  Loan loan;
  std::vector<Array> values;
  for (const nb::handle weight : weights) values.push_back(loan.Borrow(weight).leaf());
  self.Write([&] { self.model->SetWeights(values); });
}

// Gives the averages of use_ema the weights' values, and with `swaps` the weights theirs.
void ExchangeAverages(Handle& self, bool swaps) {
  Optimizer& optimizer = self.optimizer();
  const std::vector<Variable> weights = self.model->trainable_weights();
  if (!optimizer.built()) optimizer.Build(weights);
  std::vector<Variable> averages = optimizer.variables();
  std::erase_if(averages, [](const Variable& slot) { return !slot.name().ends_with("/average"); });
  if (averages.size() != weights.size())
    throw Error("SwapEMAWeights needs an optimizer that has use_ema=True.");
  for (size_t i = 0; i < weights.size(); ++i) {
    const Array average = averages[i].value();
    averages[i].Assign(weights[i].value());
    if (swaps) weights[i].Assign(average);
  }
}

// The states of the layer that `path` names, after the models round it. None if it has been cut
// off.
std::vector<Variable> StatesAt(Model& model, const Names& path) {
  Ref<Module> found = model;
  for (const std::string& name : path) {
    const std::vector<Ref<Module>> inner = found->submodules();
    const auto named = std::ranges::find(inner, name, [](auto& module) { return module->name(); });
    if (named == inner.end()) return {};
    found = *named;
  }
  return layers::KeptStates(*found.As<Layer>());
}

nb::object States(Handle& self, const Names& path) {
  return ToPython(self.Read([&] {
    std::vector<Array> values;
    for (const Variable& state : StatesAt(*self.model, path)) values.push_back(state.value());
    return Arrays(values);
  }));
}

void SetStates(Handle& self, const Names& path, const nb::list& states) {
  Loan loan;
  std::vector<Array> values;
  for (const nb::handle state : states) values.push_back(loan.Borrow(state).leaf());
  self.Write([&] {
    for (size_t i = 0; const Variable& state : StatesAt(*self.model, path)) {
      state.Assign(values.at(i++));
    }
  });
}

// The shape of each flattened input, and a type of NumPy's that holds its values.
nb::list InputSpecs(const Handle& self) {
  nb::list specs;
  for (const Tensor& input : self.model->inputs()) {
    specs.append(nb::make_tuple(input.shape(), std::string(DTypeName(ComputedAs(input.dtype())))));
  }
  return specs;
}

// The keys of the flattened inputs, if they are a plain dict, and the names of their layers.
std::pair<Names, Names> InputNames(const Handle& self) {
  if (!self.model->is_graph()) return {};
  const Names layers = self.model->input_names(), keys = self.model->input().keys();
  return {keys.size() == layers.size() ? keys : Names(), layers};
}

std::optional<bool> HigherIsBetter(const Model& model, const std::string& key) {
  const Names keys = model.metrics_names();
  const size_t found = std::ranges::find(keys, key) - keys.begin();
  return found < keys.size() ? model.metrics()[found]->higher_is_better() : std::nullopt;
}

Names Summary(Handle& self, int line_length, bool expand_nested, bool show_trainable) {
  Names lines;
  self.model->Summary({.line_length = line_length,
                       .print_fn = [&](const std::string& line) { lines.push_back(line); },
                       .expand_nested = expand_nested,
                       .show_trainable = show_trainable});
  return lines;
}

DataFile OpenDataFile(const std::string& path, const std::string& json) {
  Config config = Config::FromJson(json);
  DataFileOptions o;
  const Config fills = config.Take("fills");
  for (const auto& [column, fill] : fills.members()) o.fills[column] = fill.As<std::string>();
  std::string separator, decimal;
  OptionList list(&config, nullptr);
  list("targets", o.targets)("features", o.features)("ignored", o.ignored)("categories",
                                                                           o.categories);
  list("empty", o.empty)("header", o.header)("separator", separator)("decimal", decimal);
  list("labels", o.labels)("classes", o.classes)("validation_split", o.validation_split);
  list("date", o.series.date)("date_order", o.series.date_order)("calendar", o.series.calendar);
  list("window", o.series.window)("horizon", o.series.horizon).RefuseOthers();
  list.Require(separator.size() < 2 && decimal.size() < 2,
               "separator and decimal are single characters");
  if (!separator.empty()) o.separator = separator[0];
  if (!decimal.empty()) o.decimal = decimal[0];
  return {path, o};
}

// The inputs, the targets and the sample weights, and then the notes.
nb::tuple ReadFile(Handle& self, const std::string& path, int use, const std::string& json) {
  Names notes;
  const Samples samples = self.Write([&] {
    Reading reading = ReadData(*self.model, OpenDataFile(path, json), static_cast<DataUse>(use));
    notes = std::move(reading.notes);
    return AllSamples(reading.data);
  });
  return nb::make_tuple(ToPython(samples.x), ToPython(samples.y), ToPython(samples.sample_weight),
                        notes);
}

std::pair<std::optional<Handle>, Names> Encoded(Handle& self, const std::string& path,
                                                const std::string& json) {
  Names notes;
  const Ref<Model> model = WithEncoder(self.model, OpenDataFile(path, json), &notes);
  return {model == self.model ? std::nullopt : std::optional(Handle{model}), notes};
}

void BindModel(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<Handle>(module, "Model")
      .def("predict_array", PredictArray)
      .def("predict", Predict)
      .def("evaluate", Evaluate)
      .def("fit", Fit, "data"_a, "held_out"_a.none(), "class_weight"_a, "callbacks"_a, "options"_a)
      .def("step", Step)
      .def("program", [](Handle& h) { return ProgramHandle{*h.model, &h.users, nb::find(h)}; })
      .def("values", Values)
      .def("set_weights", SetWeights)
      .def("exchange_averages", InTurn<Turn::kWrites>(ExchangeAverages))
      .def("states", States)
      .def("set_states", SetStates)
      .def("input_specs", InputSpecs)
      .def("input_names", InputNames)
      .def("feature_names", [](const Handle& h) { return h.model->names.features; })
      .def("set_feature_names",
           [](Handle& h, const Names& names) { h.model->names.features = names; })
      .def("schema", [](const Handle& h) { return h.model->names.GetConfig().ToJson(); })
      .def("read", ReadFile)
      .def("with_encoder", InTurn<Turn::kWrites>(Encoded))
      .def("adapt",
           [](Handle& h, nb::handle source) {
             Loan loan;
             const Data data = DataFrom(source, loan);
             h.Write([&] { h.model->Adapt(data); }, Turn::kRuns);
           })
      .def("match_columns",
           [](const Handle& h, const Names& columns, bool are_listed) {
             return MatchColumns(*h.model, columns, are_listed);
           })
      .def("summary", InTurn<Turn::kReads>(Summary))
      .def("compile", kWriting([](Handle& h, Text json) {
             h.model->CompileFromConfig(Config::FromJson(json));
           }))
      .def("save", kReading([](Handle& h, Text path) { h.model->Save(path); }))
      .def("save_weights", kReading([](Handle& h, Text path) { h.model->SaveWeights(path); }))
      .def("load_weights", kWriting([](Handle& h, Text path, bool by_name, bool skip) {
             h.model->LoadWeights(path, {by_name, skip});
           }))
      .def("activations",
           kWriting([](Handle& h) { return Handle{inspect::Activations(*h.model)}; }))
      .def("to_json", kReading([](Handle& h) { return h.model->ToJson(); }))
      .def("count_params", kReading([](Handle& h) { return h.model->CountParams(); }))
      .def("metrics_names", kReading([](Handle& h) { return h.model->metrics_names(); }))
      .def("metrics_result", kWriting([](Handle& h) { return h.model->GetMetricsResult(); }))
      .def("learning_rate", kReading([](Handle& h) { return h.optimizer().learning_rate(); }))
      .def("set_learning_rate",
           kWriting([](Handle& h, double rate) { h.optimizer().set_learning_rate(rate); }))
      .def("iterations", kReading([](Handle& h) { return h.optimizer().iterations(); }))
      .def("has_optimizer",
           kReading([](Handle& h) { return h.model->compiled() && h.model->optimizer(); }))
      .def("optimizer_class", kReading([](Handle& h) { return h.optimizer().class_name(); }))
      .def("reset_states", kWriting([](Handle& h) { layers::ResetStates(*h.model); }))
      .def("higher_is_better",
           kReading([](Handle& h, Text key) { return HigherIsBetter(*h.model, key); }))
      .def("name", [](const Handle& h) { return h.model->name(); })
      .def("stop_training", [](const Handle& h) { return h.model->stop_training(); })
      .def("set_stop_training", [](const Handle& h, bool stop) { h.model->StopTraining(stop); });
}

struct OnnxHandle {
  OnnxModel model;
  Users users{};
};

OnnxHandle OnnxFromBytes(nb::handle bytes, const std::string& json) {
  Loan loan;
  const Array content = loan.Borrow(bytes).leaf();
  const OnnxOptions options = {.runtime = Read<RuntimeOptions>(Config::FromJson(json))};
  const LoneTurn turn;
  return {OnnxModel::FromBytes(content, options)};
}

nb::object RunOnnx(OnnxHandle& self, const nb::list& inputs) {
  Loan loan;
  std::vector<Array> x;
  for (const nb::handle input : inputs) x.push_back(loan.Borrow(input).leaf());
  return ToPython([&] {
    const Turn turn(self.users, Turn::kReads);
    return Arrays(self.model.Run(x));
  }());
}

void BindOnnx(nb::module_& module) {
  nb::class_<OnnxHandle>(module, "OnnxModel")
      .def_static("from_bytes", OnnxFromBytes)
      .def("run", RunOnnx);
}

}  // namespace
}  // namespace kerf::python

NB_MODULE(_core, module) {
  using namespace kerf::python;  // NOLINT(google-build-using-namespace)
  kerf::SetInterface(kerf::Interface::kPython);
  ImportNumpy();
  CheckSignalsInCompiles();
  WaitForThreadsAtExit();
  nb::set_leak_warnings(false);  // A model that is alive at the end is the program's affair.
  nb::exception<kerf::Error>(module, "Error", PyExc_ValueError).attr("__module__") = "kerf";
  BindPrograms(module);
  BindModel(module);
  BindOnnx(module);
  BindTensors(module);
  BindTransforms(module);
  nb::class_<kerf::Ref<kerf::Callback>>(module, "Callback");  // NOLINT(bugprone-unused-raii)
  module.def("callback", BuiltInCallback);
  module.def("next_seed", kerf::NextRandomSeed);
  module.def("load", Load);
  module.def("set_random_seed", kerf::SetRandomSeed);
  module.def("version", kerf::Version);
}
