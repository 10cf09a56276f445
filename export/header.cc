#include "export/header.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>

#include "codegen/platforms.h"
#include "export/sizes.h"
#include "runtime/executable.h"
#include "runtime/standalone/embedded.h"

namespace kerf::aot {
namespace {

constexpr std::string_view kHeader = R"(/* The model {name}, compiled by Kerf for {cpus}.
   It belongs to {file}, whose target is {target}.

   {p}_init(workspace, {P}_WORKSPACE_BYTES, NULL), then {p}_predict(workspace, ...).

   A workspace serves one call at a time, and threads that have one each share nothing. No call but
   {p}_init allocates, and that only for the threads or the mapping that its options ask for.
   Arrays are dense and row-major, and no output may overlap another array. */
#ifndef {P}_KERF_MODEL_H
#define {P}_KERF_MODEL_H

{api}
#ifdef __cplusplus
extern "C" {{
#endif

#define {P}_WORKSPACE_BYTES {workspace}
#define {P}_STATE_BYTES {state}
#define {P}_SELF_TEST_BYTES {self_test}

/* What this header says, for use at run time. */
const kerf_info* {p}_info(void);

/* Chooses the code for this processor. The workspace may have any alignment, and must stay where it
   is until it is released. Release it before you initialise it again. `options` may be null. */
kerf_status {p}_init(void* workspace, size_t bytes, const kerf_options* options);

/* Ends the workspace's threads and unmaps its weights, if it has either. */
void {p}_release(void* workspace);

/* Sets a state to what the model had when it was compiled. A state is {P}_STATE_BYTES of plain data,
   aligned to 8 bytes at least and best to 64, which may be copied, stored, and used with any of
   this library's workspaces. */
kerf_status {p}_reset(void* workspace, void* state);

/* Predicts a built-in sample in {P}_SELF_TEST_BYTES of scratch, and checks the answer. */
kerf_status {p}_self_test(void* workspace, void* scratch);

/* The calls below, on lists of arrays. `state` may be null if it has no bytes. */
kerf_status {p}_run(void* workspace, void* state, int64_t batch,
    const void* const* inputs, void* const* outputs);
kerf_status {p}_run_training(void* workspace, void* state, int64_t batch,
    const void* const* inputs, void* const* outputs);
{sized}{calls}
#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kSizedCalls = R"(
/* The same with the free sizes, in the order in which the calls below take them. `report` may be
   null, and has room for their struct of sizes. A size that the library cannot take gives
   KERF_BAD_SIZE. A workspace may be smaller than {P}_WORKSPACE_BYTES, and then gives
   KERF_BAD_WORKSPACE for sizes that need more. */
kerf_status {p}_run_sized(void* workspace, void* state, int64_t batch, const int64_t* sizes,
    const void* const* inputs, void* const* outputs, int64_t* report);
kerf_status {p}_run_training_sized(void* workspace, void* state, int64_t batch,
    const int64_t* sizes, const void* const* inputs, void* const* outputs, int64_t* report);
kerf_status {p}_measure(int64_t batch, const int64_t* sizes, int64_t* report);
kerf_status {p}_measure_training(int64_t batch, const int64_t* sizes, int64_t* report);
)";

constexpr std::string_view kLearningRate = R"(
/* For the training steps that follow on this state, until it is reset. */
kerf_status {}_set_learning_rate(void* workspace, void* state, float rate);
)";

std::string Upper(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

std::string QuotedList(const Config& texts) {
  std::vector<std::string> quoted;
  for (const Config& text : texts.items()) quoted.push_back(Quoted(text.As<std::string>()));
  return fmt::to_string(fmt::join(quoted, ", "));
}

// What a caller must know of the data, which the model's schema has.
std::string Purpose(const LibraryPlan& plan) {
  constexpr size_t kMostListed = 20;
  const Config& schema = plan.schema;
  std::string text =
      plan.is_streaming
          ? "Takes the next chunk of a sequence. An output over time has the frames that the "
            "chunk\n"
            "   completes, and any other is the answer so far. Reset the state to begin anew."
          : "Predicts.";
  if (schema.Has("sample_rate"))
    text +=
        fmt::format("\n   Its sound has {} samples a second.", schema.Get<int64_t>("sample_rate"));
  if (!schema.Has("feature_names")) return text;
  text += schema.Has("window")
              ? " Each row of a window, from the oldest on, has these columns, in this order:"
              : " The inputs of a sample are these columns, in this order:";
  for (const Config& column : schema["feature_names"].items()) {
    const auto name = column.As<std::string>();
    const Config &categories = schema["categories"][name], &fill = schema["fills"][name];
    text += "\n     " + Quoted(name);
    if (categories.is_list() && categories.size() <= kMostListed)
      text += ", one of " + QuotedList(categories);
    if (fill.is_string())
      text += ". For a missing value pass NAN or an empty string, which counts as " +
              Quoted(fill.As<std::string>());
  }
  return text;
}

std::string ClassNames(const LibraryPlan& plan, const Interface::Call& predict) {
  std::string text;
  const Config& classes = plan.schema["class_names"];
  for (size_t i = 0; i < std::min(classes.size(), predict.outputs.size()); ++i) {
    if (classes[i].size() == 0) continue;
    const ir::Type& scores = predict.outputs[i].type;
    const std::string name =
        plan.prefix + (classes.size() == 1 ? "" : fmt::format("_output_{}", i));
    text += fmt::format(
        "\n/* The classes of {}, in UTF-8.{} */\n#define {}_CLASS_COUNT {}\n"
        "static inline const char* {}_class_name(int64_t number) {{\n"
        "  static const char* const names[] = {{{}}};\n"
        "  return number >= 0 && number < {} ? names[number] : NULL;\n}}\n",
        Quoted(predict.outputs[i].name),
        scores.rank() > 0 && scores.shape.back() == 1
            ? "\n   The output is one number, which is the score of class 1. Class 0 has none."
            : "",
        Upper(name), classes[i].size(), name, QuotedList(classes[i]), classes[i].size());
  }
  return text;
}

// Typed functions round those that take lists.
class Wrapper {
 public:
  // `suffix` ends the names of the latter.
  Wrapper(std::string prefix, const std::string& name, std::string suffix,
          const Interface::Call& call, bool has_state)
      : prefix_(std::move(prefix)),
        name_(prefix_ + '_' + name),
        suffix_(std::move(suffix)),
        call_(call),
        has_state_(has_state) {
    if (call.batch == 0) {
      size_parameters_ += "int64_t batch, ";
    } else {
      macros_ += fmt::format("#define {}_BATCH {}\n", Upper(name_), call.batch);
    }
    for (const ir::Dim& symbol : call.symbols.given) AddSize(symbol);
    Add(call.inputs, "in", "const ");
    Add(call.outputs, "out", "");
    for (const ir::Condition& condition : call.conditions)
      table_ += fmt::format("\n   It needs {} {} 0.", Spelled(condition.size),
                            condition.is_equation ? "==" : ">=");
  }

  std::string Text(std::string_view purpose) const {
    const bool has_sizes = !call_.symbols.all().empty(), reports = !call_.symbols.computed.empty();
    std::string parameters =
        fmt::format("void* workspace, {}{}{}", has_state_ ? "void* state, " : "", size_parameters_,
                    array_parameters_);
    if (reports) parameters += fmt::format("{}_sizes* report, ", name_);
    parameters.resize(parameters.size() - 2);
    const std::string arguments = !has_sizes ? "inputs, outputs"
                                             : fmt::format("sizes, inputs, outputs, {}",
                                                           reports ? "(int64_t*)report" : "NULL");
    return fmt::format(R"({}
/* {}
{} */
{}static inline kerf_status {}(
    {}) {{
{}  const void* inputs[{}];
  void* outputs[{}];
{}  return {}_run{}{}(workspace, {}, {}, {});
}}
)",
                       has_sizes ? Measure() : "", purpose, table_, macros_, name_, parameters,
                       has_sizes ? SizeList() : "", std::max<size_t>(call_.inputs.size(), 1),
                       std::max<size_t>(call_.outputs.size(), 1), assignments_, prefix_, suffix_,
                       has_sizes ? "_sized" : "", has_state_ ? "state" : "NULL", Batch(),
                       arguments);
  }

 private:
  std::string Batch() const { return call_.batch == 0 ? "batch" : std::to_string(call_.batch); }

  std::string SizeList() const {
    std::vector<std::string> names;
    for (const ir::Dim& symbol : call_.symbols.given) names.push_back(Spelled(symbol));
    if (names.empty()) names.emplace_back("0");
    return fmt::format("  const int64_t sizes[] = {{{}}};\n", fmt::join(names, ", "));
  }

  std::string Measure() const {
    return fmt::format(R"(
typedef struct {0}_sizes {{
  int64_t workspace_bytes;
{1}}} {0}_sizes;

/* Tells the workspace that {0} needs for these sizes, and its outputs' shapes. A size
   that depends on values is at its bound here, and the call itself reports it. */
static inline kerf_status {0}_measure({2}{0}_sizes* report) {{
{3}  return {4}_measure{5}({6}, sizes, (int64_t*)report);
}}
)",
                       name_, shape_members_, size_parameters_, SizeList(), prefix_, suffix_,
                       Batch());
  }

  // In the names of the parameters. A size that depends on values is written by its bound: "..64".
  std::string Spelled(const ir::Dim& size) const {
    std::vector<std::pair<std::string, std::string>> names;
    for (const ir::Dim& symbol : call_.symbols.all()) {
      const auto name = size_names_.find(symbol.symbol().value_or(""));
      names.emplace_back(ToString(symbol), name != size_names_.end()
                                               ? name->second
                                               : fmt::format("..{}", symbol.most()));
    }
    return absl::StrReplaceAll(ToString(size), names);
  }

  // It takes its name from the first axis that has it.
  void AddSize(const ir::Dim& symbol) {
    for (const auto& [name, type] : call_.inputs) {
      const ir::Sizes sizes = type.sizes();
      const auto axis = std::ranges::find(sizes, symbol);
      if (axis == sizes.end()) continue;
      const std::string identifier =
          Identifier("size", fmt::format("{}_{}", name, axis - sizes.begin()));
      size_names_[symbol.symbol().value_or("")] = identifier;
      size_parameters_ += fmt::format("int64_t {}, ", identifier);
      macros_ +=
          fmt::format("#define {}_MAX_{} {}\n", Upper(name_), Upper(identifier), symbol.most());
      return;
    }
  }

  // The role before it keeps a name from being a keyword.
  std::string Identifier(std::string_view role, std::string_view name) {
    std::string stem = fmt::format("{}_", role);
    for (const char c : name) {
      const bool is_kept =
          (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
      if (is_kept || stem.back() != '_') stem += is_kept ? c : '_';
    }
    if (stem.back() == '_') stem.pop_back();
    std::string identifier = stem;
    for (int number = 2; !taken_.insert(Upper(identifier)).second; ++number)
      identifier = fmt::format("{}_{}", stem, number);
    return identifier;
  }

  void Add(const std::vector<Interface::Port>& ports, std::string_view role,
           std::string_view qualifier) {
    for (size_t i = 0; const auto& [name, type] : ports) {
      const std::string identifier = Identifier(role, name);
      const bool is_free = call_.batch == 0;
      array_parameters_ +=
          fmt::format("{}{}* {}, ", qualifier, InfoOf(type.dtype).c_type, identifier);
      assignments_ += fmt::format("  {}puts[{}] = {};\n", role, i++, identifier);
      const std::string note = fmt::format("{}{}", is_free ? "in each sample " : "",
                                           type.is_symbolic() ? "at most " : "");
      macros_ += fmt::format("#define {}_ELEMENTS {}{}\n", Upper(name_ + '_' + identifier),
                             type.size(), note.empty() ? "" : " /* " + note + "*/");
      if (role == "out" && type.rank() > 0)
        shape_members_ += fmt::format("  int64_t {}_shape[{}];\n", identifier, type.rank());
      std::vector<std::string> shape;
      for (const ir::Dim& size : type.sizes())
        shape.push_back(is_free && shape.empty() ? "batch" : Spelled(size));
      table_ += fmt::format("\n   {}: {} [{}], {}", identifier, DTypeName(type.dtype),
                            fmt::join(shape, ", "), Quoted(name));
    }
  }

  const std::string prefix_, name_, suffix_;
  const Interface::Call& call_;
  const bool has_state_;
  std::map<std::string, std::string> size_names_;  // By symbol.
  std::set<std::string> taken_;
  std::string size_parameters_, array_parameters_;  // Each ends in a comma.
  std::string table_, macros_, assignments_, shape_members_;
};

}  // namespace

Interface::Call::Call(const ExportedCall& call)
    : batch(call.has_free_batch ? 0 : call.steps[0].batch),
      symbols(SymbolsOf(*call.steps[0].function)),
      conditions(ConditionsOn(call.steps[0])) {
  const runtime::Signature signature = runtime::SignatureOf(*call.steps[0].function);
  for (const ir::Type& type : signature.inputs)
    inputs.push_back({call.input_names.at(inputs.size()), type});
  for (const ir::Type& type : signature.outputs)
    outputs.push_back({call.output_names.at(outputs.size()), type});
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    const bool is_plain =
        c >= ' ' && c <= '~' &&
        std::string_view("\"\\*?").find(static_cast<char>(c)) == std::string_view::npos;
    quoted += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:03o}", c);
  }
  return quoted + '"';
}

std::vector<Shape> SizePlaces(const Interface::Call& call) {
  const ir::Sizes& given = call.symbols.given;
  std::vector<Shape> places;
  for (const Interface::Port& input : call.inputs) {
    Shape& own = places.emplace_back();
    for (const ir::Dim& size : input.type.sizes())
      own.push_back(size.symbol() ? std::ranges::find(given, size) - given.begin() : -1);
  }
  return places;
}

bool IsExportedHeader(std::string_view content) {
  const std::string_view first_line = content.substr(0, content.find('\n'));
  return first_line.starts_with("/* The model \"") &&
         first_line.find("\", compiled by Kerf for ") != std::string_view::npos;
}

std::string WriteHeader(const LibraryPlan& plan, const Interface& interface) {
  const bool has_state = interface.state_bytes > 0;
  std::string calls =
      ClassNames(plan, interface.predict) +
      Wrapper(plan.prefix, "predict", "", interface.predict, has_state).Text(Purpose(plan));
  if (interface.train) {
    calls += Wrapper(plan.prefix, "train", "_training", *interface.train, has_state)
                 .Text(
                     "Takes one step on the weights in the state, and gives this batch's loss and "
                     "metrics.");
  }
  if (plan.learning_rate) calls += fmt::format(kLearningRate, plan.prefix);
  const bool has_sizes = !interface.predict.symbols.all().empty() ||
                         (interface.train && !interface.train->symbols.all().empty());
  const std::string sized = has_sizes ? fmt::format(kSizedCalls, fmt::arg("p", plan.prefix),
                                                    fmt::arg("P", Upper(plan.prefix)))
                                      : "";
  return fmt::format(
      kHeader, fmt::arg("name", Quoted(plan.model_name)),
      fmt::arg("cpus", fmt::join(interface.cpus, ", ")), fmt::arg("p", plan.prefix),
      fmt::arg("file", Quoted(plan.file_name)), fmt::arg("target", plan.platform.name),
      fmt::arg("P", Upper(plan.prefix)), fmt::arg("api", standalone::kApiHeader),
      fmt::arg("workspace", interface.workspace_bytes), fmt::arg("state", interface.state_bytes),
      fmt::arg("self_test", interface.self_test_bytes), fmt::arg("sized", sized),
      fmt::arg("calls", calls));
}

}  // namespace kerf::aot
