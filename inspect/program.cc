#include "kerf/inspect/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "inspect/diff.h"
#include "inspect/subject.h"
#include "ir/remarks.h"
#include "ir/text.h"
#include "runtime/compile.h"
#include "runtime/compiler.h"
#include "runtime/dump.h"
#include "tensor/program_source.h"

namespace kerf::inspect {
namespace {

using runtime::Checked;

constexpr int64_t kLargestShownConstant = 16;

// `known` is what else the name could have been, after a comma.
size_t PositionOf(const std::string& name, const std::vector<passes::Pass>& all,
                  std::string known = "") {
  const auto pass = std::ranges::find(all, name, &passes::Pass::name);
  if (pass != all.end()) return pass - all.begin();
  for (const passes::Pass& other : all) known.append(", ").append(other.name);
  throw Error(
      fmt::format("There is no pass \"{}\" to run. Choose from {}.", name, known.substr(2)));
}

// How many passes to run.
size_t CountOf(const TextOptions& options, const std::vector<passes::Pass>& all) {
  const bool is_code = options.form == TextOptions::kLlvm || options.form == TextOptions::kAssembly;
  if (is_code && (!options.pass.empty() || !options.only.empty())) {
    throw Error(
        "Machine code comes after all the passes and is shared between layers, so name neither.");
  }
  if (options.before || options.form == TextOptions::kDiff) {
    return PositionOf(options.pass, all) + (options.before ? 0 : 1);
  }
  if (options.pass.empty()) return all.size();
  return options.pass == "trace" ? 0 : PositionOf(options.pass, all, ", trace") + 1;
}

ir::PrintOptions PrintOptionsFor(const tensor::TracedFunction& traced, const TextOptions& options) {
  if (!options.constants) return {.largest_constant = kLargestShownConstant, .only = options.only};
  ir::PrintOptions print = {.only = options.only};
  for (const auto& variable : traced.variables) print.variables.push_back(variable->contents());
  return print;
}

// Whether a size can be free is known only once the passes have run.
tensor::FreeTrace TraceFree(const Program& program, const Samples& batch, bool train) {
  const runtime::Compiler compiler(program.source().options);
  return program.source().TraceOpenSizes(
      tensor::SpecsOf(Arrays{batch.x, batch.y, batch.sample_weight}), train,
      [&](const tensor::TracedFunction& traced) { compiler.Plan(*traced.function); });
}

// A line for each size that cannot be free.
std::string FixedSizes(const tensor::FreeTrace& trace, std::string_view lead,
                       const std::string& only) {
  std::string text;
  for (const auto& [symbol, cause] : trace.fixed) {
    if (!ir::IsWithin(cause.scope, only)) continue;
    text += fmt::format("{}{:?}: compiled anew for each size of {}, since it {}\n", lead,
                        cause.scope, symbol, cause.reason.substr(0, cause.reason.find('\n')));
  }
  return text;
}

}  // namespace

std::string ProgramText(const Program& program, const Samples& batch, const TextOptions& options) {
  Subject subject(program, batch, options.train);
  const bool gives_remarks = options.form == TextOptions::kRemarks;
  std::string fixed_sizes;
  if (options.free_sizes || gives_remarks) {
    const tensor::FreeTrace free = TraceFree(program, batch, options.train);
    fixed_sizes = FixedSizes(free, gives_remarks ? "trace: " : "# ", options.only);
    if (options.free_sizes) subject.traced = free.traced;
  }
  const ir::Function& traced = *subject.traced.function;
  if (!options.only.empty() && std::ranges::none_of(traced.instructions(), [&](const auto& op) {
        return IsWithin(op, options.only);
      })) {
    throw Error(fmt::format("No op comes from a layer named \"{}\". The summary lists the layers.",
                            options.only));
  }
  const ir::PrintOptions print = PrintOptionsFor(subject.traced, options);
  const runtime::Compiler compiler(subject.options);
  const size_t count = CountOf(options, compiler.passes());
  std::optional<runtime::Dump> dump;
  if (!compiler.dump_folder().empty())
    dump.emplace(compiler.dump_folder(), ir::PrintOptions{.variables = print.variables});

  std::optional<ir::Remarks> remarks;
  if (gives_remarks) remarks.emplace();
  std::string earlier, text, reasons;
  size_t stage = 0;
  const auto observe = [&](std::string_view name, const ir::Function& function,
                           double milliseconds) {
    if (dump) dump->Add(name, function, milliseconds);
    for (const auto& [scope, remark] :
         remarks ? remarks->Take() : std::vector<ir::Remarks::Entry>()) {
      if (ir::IsWithin(scope, options.only))
        reasons += fmt::format("{}: {:?}: {}\n", name, scope, remark);
    }
    if (++stage >= count) earlier = std::exchange(text, ir::Print(function, print));
  };
  const auto last =
      Checked(passes::RunPasses(traced, std::span(compiler.passes()).first(count), observe));
  switch (options.form) {
    case TextOptions::kIr:
      return fixed_sizes + text;
    case TextOptions::kDiff:
      return Diff(earlier, text);
    case TextOptions::kRemarks:
      return fixed_sizes + reasons +
             "\nNone of these is a fault. The profile shows which layers are worth changing.\n";
    default:
      if (subject.options.backend == Backend::kReference)
        throw Error("The reference backend generates no code. Choose another.");
      return codegen::EmitText(runtime::EntriesOf(*last), compiler.machine(),
                               options.form == TextOptions::kAssembly);
  }
}

std::vector<PassInfo> ListPasses() {
  std::vector<PassInfo> list;
  for (const passes::Pass& pass : passes::Pipeline({}))
    list.push_back({std::string(pass.name), pass.is_required});
  return list;
}

std::string RunPasses(const std::string& text, const std::vector<std::string>& passes,
                      const RuntimeOptions& options) {
  ir::PrintOptions print;
  const std::unique_ptr<ir::Function> function = Checked(ir::Parse(text, &print.variables));
  if (!passes.empty()) runtime::CheckSizesAreKnown(*function);
  const runtime::Compiler compiler(options);
  std::vector<passes::Pass> chosen;
  for (const std::string& name : passes)
    chosen.push_back(compiler.passes()[PositionOf(name, compiler.passes())]);
  return ir::Print(*Checked(passes::RunPasses(*function, chosen)), print);
}

}  // namespace kerf::inspect
