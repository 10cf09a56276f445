#include "python/programs.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "kerf/export/export.h"
#include "kerf/inspect/layers.h"
#include "kerf/inspect/profile.h"
#include "kerf/inspect/program.h"
#include "kerf/quantize/quantize.h"
#include "kerf/tensor/front_end.h"
#include "python/callbacks.h"
#include "python/options.h"
#include "python/tensors.h"

namespace kerf::python {
namespace {

// Calls work(samples) without the GIL.
template <typename Work>
auto OnBatch(ProgramHandle& self, nb::handle batch, Work work) {
  Loan loan;
  const Samples samples = SamplesFrom(batch, loan);
  const Turn turn(*self.users, Turn::kWrites);
  return work(samples);
}

std::vector<int64_t> WriteLibrary(ProgramHandle& self, const std::string& path,
                                  const std::string& json) {
  const Config config = Config::FromJson(json);
  auto o = Read<ExportOptions>(config.At("library"));
  if (const auto shapes = config.Get<std::vector<Shape>>("shapes"); !shapes.empty()) {
    std::vector<TensorSpec> specs = self.program.inputs().Flatten();
    if (shapes.size() != specs.size()) throw Error("shapes needs one shape for each input.");
    for (size_t i = 0; i < shapes.size(); ++i) specs[i].shape = shapes[i];
    o.inputs = specs;
  }
  const Turn turn(*self.users, Turn::kWrites);
  const auto [code, weights, workspace, state, arrays] = Export(self.program, path, o);
  return {code, weights, workspace, state, arrays};
}

std::vector<std::string> WriteQuantized(ProgramHandle& self, nb::handle samples,
                                        const std::string& path, const std::string& json) {
  const auto options = Read<QuantizeOptions>(Config::FromJson(json));
  Loan loan;
  const Data data = samples.is_none() ? Data() : SamplesFrom(samples, loan);
  const Turn turn(*self.users, Turn::kWrites);
  const QuantizeReport report = Quantize(self.program, path, data, options);
  return {report.ToText(), report.ToJson()};
}

std::string Text(ProgramHandle& self, nb::handle batch, const std::string& json) {
  using Options = inspect::TextOptions;
  const Config config = Config::FromJson(json);
  const std::map<std::string, Options::Form> forms = {{"ir", Options::kIr},
                                                      {"diff", Options::kDiff},
                                                      {"remarks", Options::kRemarks},
                                                      {"llvm", Options::kLlvm},
                                                      {"asm", Options::kAssembly}};
  const auto form = forms.find(config.Get<std::string>("form"));
  if (form == forms.end())
    throw Error("The form is ir, diff, remarks, llvm or asm, and not " + config["form"].ToJson() +
                ".");
  Options o = {.form = form->second};
  OptionList(&config, nullptr)("train", o.train)("after", o.pass)("only", o.only);
  return OnBatch(self, batch,
                 [&](const Samples& x) { return inspect::ProgramText(self.program, x, o); });
}

std::vector<std::string> Profile(ProgramHandle& self, nb::handle batch, bool train,
                                 double seconds) {
  const inspect::Profile profile = OnBatch(self, batch, [&](const Samples& x) {
    return inspect::MeasureProfile(self.program, x, {train, seconds});
  });
  return {profile.ToTable(), profile.ToJson(), profile.ToTrace()};
}

void View(ProgramHandle& self, nb::handle batch, const std::string& path, bool train,
          double seconds) {
  OnBatch(self, batch,
          [&](const Samples& x) { inspect::View(self.program, x, path, {train, seconds}); });
}

TensorSpec SpecFrom(const Config& config) {
  return {config.Get<Shape>("shape"), DTypeNamed(config.Get<std::string>("dtype"))};
}

// Each function takes and gives flat lists of tensors, but `train` gives a dict.
ProgramHandle FromSteps(const std::string& json, nb::handle predict, nb::handle train,
                        const Variable* learning_rate) {
  const Config config = Config::FromJson(json);
  front_end::Steps steps = {.name = config.Get<std::string>("name"),
                            .output_names = config.Get<std::vector<std::string>>("outputs"),
                            .predict = TracedAsProgramBy(predict),
                            .train = TracedAsProgramBy(train),
                            .options = Read<RuntimeOptions>(config.At("runtime"))};
  if (learning_rate != nullptr) steps.learning_rate = *learning_rate;
  for (const Config& input : config.At("inputs").items()) {
    const auto [shape, dtype] = SpecFrom(input);
    steps.inputs.push_back({input.Get<std::string>("name"), shape, dtype});
  }
  for (const Config& target : config.At("targets").items())
    steps.targets.push_back(SpecFrom(target));
  static Users of_all_such_programs;
  return {front_end::ProgramOf(std::move(steps)), &of_all_such_programs,
          nb::make_tuple(predict, train)};
}

}  // namespace

void BindPrograms(nb::module_& module) {
  nb::class_<ProgramHandle>(module, "Program")
      .def_static("from_steps", FromSteps, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("export", WriteLibrary)
      .def("quantize", WriteQuantized, nb::arg().none(), nb::arg(), nb::arg())
      .def("text", Text)
      .def("profile", Profile)
      .def("view", View);
}

}  // namespace kerf::python
