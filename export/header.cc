#include "export/header.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <string_view>

#include "runtime/executable.h"
#include "runtime/standalone/embedded.h"

namespace kerf::aot {
namespace {

constexpr std::string_view kHeader = R"(/* The model {name}, compiled by Kerf for {cpus}.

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
{calls}
#ifdef __cplusplus
}}
#endif

#endif
)";

// In quotes, with nothing left that could end a comment, begin one, or be a trigraph.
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

std::string Upper(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

// A typed function round the one that takes lists.
class Wrapper {
 public:
  Wrapper(std::string prefix, std::string name, const Interface::Call& call, bool has_state)
      : prefix_(std::move(prefix)), name_(std::move(name)), call_(call), has_state_(has_state) {
    if (has_state) parameters_ += ", void* state";
    if (call.batch == 0) parameters_ += ", int64_t batch";
    Add(call.inputs, "in", "const ");
    Add(call.outputs, "out", "");
  }

  std::string Text(std::string_view purpose, std::string_view general) const {
    const std::string batch =
        call_.batch == 0
            ? ""
            : fmt::format("#define {}_BATCH {}\n", Upper(prefix_ + '_' + name_), call_.batch);
    return fmt::format(R"(
/* {}
{} */
{}{}static inline kerf_status {}_{}(
    {}) {{
  const void* inputs[{}];
  void* outputs[{}];
{}  return {}_{}(workspace, {}, {}, inputs, outputs);
}}
)",
                       purpose, table_, batch, sizes_, prefix_, name_, parameters_,
                       std::max<size_t>(call_.inputs.size(), 1),
                       std::max<size_t>(call_.outputs.size(), 1), assignments_, prefix_, general,
                       has_state_ ? "state" : "NULL",
                       call_.batch == 0 ? "batch" : std::to_string(call_.batch));
  }

 private:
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
      parameters_ += fmt::format(", {}{}* {}", qualifier, InfoOf(type.dtype).c_type, identifier);
      assignments_ += fmt::format("  {}puts[{}] = {};\n", role, i++, identifier);
      sizes_ += fmt::format("#define {}_ELEMENTS {}{}\n",
                            Upper(fmt::format("{}_{}_{}", prefix_, name_, identifier)), type.size(),
                            is_free ? " /* in each sample */" : "");
      std::vector<std::string> shape;
      for (const int64_t size : type.shape)
        shape.push_back(is_free && shape.empty() ? "batch" : std::to_string(size));
      table_ += fmt::format("\n   {}: {} [{}], {}", identifier, DTypeName(type.dtype),
                            fmt::join(shape, ", "), Quoted(name));
    }
  }

  const std::string prefix_, name_;
  const Interface::Call& call_;
  const bool has_state_;
  std::string parameters_ = "void* workspace";
  std::set<std::string> taken_;
  std::string table_, sizes_, assignments_;
};

}  // namespace

Interface::Call::Call(const ExportedCall& call)
    : batch(call.has_free_batch ? 0 : call.steps[0].batch) {
  const runtime::Signature signature = runtime::SignatureOf(*call.steps[0].function);
  for (const ir::Type& type : signature.inputs)
    inputs.push_back({call.input_names.at(inputs.size()), type});
  for (const ir::Type& type : signature.outputs)
    outputs.push_back({call.output_names.at(outputs.size()), type});
}

bool IsExportedHeader(std::string_view content) {
  const std::string_view first_line = content.substr(0, content.find('\n'));
  return first_line.starts_with("/* The model \"") &&
         first_line.find("\", compiled by Kerf for ") != std::string_view::npos;
}

std::string WriteHeader(const LibraryPlan& plan, const Interface& interface) {
  const bool has_state = interface.state_bytes > 0;
  std::string purpose = "Predicts.";
  if (!plan.columns.empty()) purpose += " The inputs of a sample are these columns, in this order:";
  for (const std::string& column : plan.columns) purpose += "\n     " + Quoted(column);
  std::string calls =
      Wrapper(plan.prefix, "predict", interface.predict, has_state).Text(purpose, "run");
  if (interface.train) {
    calls += Wrapper(plan.prefix, "train", *interface.train, has_state)
                 .Text(
                     "Takes one step on the weights in the state, and gives this batch's loss and "
                     "metrics.",
                     "run_training");
  }
  return fmt::format(kHeader, fmt::arg("name", Quoted(plan.model_name)),
                     fmt::arg("cpus", fmt::join(interface.cpus, ", ")), fmt::arg("p", plan.prefix),
                     fmt::arg("P", Upper(plan.prefix)), fmt::arg("api", standalone::kApiHeader),
                     fmt::arg("workspace", interface.workspace_bytes),
                     fmt::arg("state", interface.state_bytes),
                     fmt::arg("self_test", interface.self_test_bytes), fmt::arg("calls", calls));
}

}  // namespace kerf::aot
