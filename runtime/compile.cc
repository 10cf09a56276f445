#include "runtime/compile.h"

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

#include "codegen/gemm.h"
#include "codegen/loop_target.h"
#include "codegen/object.h"
#include "codegen/program.h"
#include "ir/buffer.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "runtime/native.h"
#include "runtime/onednn/target.h"
#include "runtime/openmp.h"
#include "runtime/reference.h"

namespace kerf::runtime {
namespace {

// More than any machine has cores; a number beyond it is a slip that OpenMP would die of.
constexpr int kMostThreads = 1024;

absl::Status CheckCompilable(const ir::Function& function, const RuntimeOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    return absl::InvalidArgumentError("threads is " + std::to_string(options.threads) +
                                      ". Give a number from 1 to " + std::to_string(kMostThreads) +
                                      ", or 0 for every core.");
  }
  std::vector<ir::Value> values;
  for (const ir::Parameter& parameter : function.parameters()) values.push_back(parameter.value);
  for (const ir::Instruction& instruction : function.instructions()) {
    values.insert(values.end(), instruction.results.begin(), instruction.results.end());
  }
  for (const ir::Value value : values) {
    if (!ir::Contains(value.shape(), kNone)) continue;
    return absl::InvalidArgumentError("A program is compiled for known sizes, but this one has a " +
                                      ToString(value.type()) + ".");
  }
  return absl::OkStatus();
}

class Compiler {
 public:
  explicit Compiler(const RuntimeOptions& options)
      : threads_(options.threads > 0 ? options.threads : AvailableCores()),
        machine_(codegen::HostMachine(threads_)),
        gemm_(machine_),
        onednn_(threads_),
        passes_(PassesFor(options.backend)) {}

  const std::vector<passes::Pass>& passes() const { return passes_; }

  NativeProgram Link(const std::shared_ptr<const ir::Function>& planned) {
    std::vector<codegen::EntryPoint> entries = {{"kerf_run", planned.get()}};
    const auto prepare =
        std::ranges::find(planned->instructions(), ir::Op::kPrepare, &ir::Instruction::op);
    const bool prepares = prepare != planned->instructions().end();
    if (prepares) entries.push_back({"kerf_prepare", prepare->body.get()});
    const auto object =
        std::make_shared<codegen::LoadedObject>(codegen::EmitObject(entries, machine_));

    NativeProgram program = {.run = MakeStage(planned, object->Find(entries[0].symbol)),
                             .threads = threads_,
                             .code = object};
    std::vector<size_t> variable_numbers(planned->value_count());
    size_t variable_count = 0;
    for (const ir::Parameter& parameter : planned->parameters()) {
      program.is_variable.push_back(parameter.is_variable);
      if (parameter.is_variable) variable_numbers[parameter.value.id()] = variable_count++;
    }
    if (!prepares) return program;
    program.prepare = {.stage = MakeStage(prepare->body, object->Find(entries[1].symbol)),
                       .results = ir::TypesOf(prepare->results),
                       .transform = ir::Print(*prepare->body, {.names = false})};
    for (const ir::Value variable : prepare->operands) {
      program.prepare.variables.push_back(variable_numbers[variable.id()]);
    }
    return program;
  }

 private:
  std::vector<passes::Pass> PassesFor(Backend backend) {
    if (backend == Backend::kReference) return passes::ReferencePipeline();
    if (backend == Backend::kOneDnn) return passes::Pipeline({{&onednn_}, &loops_});
    return passes::Pipeline({{&gemm_, &onednn_}, &loops_});
  }

  Stage MakeStage(const std::shared_ptr<const ir::Function>& planned, codegen::Entry entry) {
    Stage stage = {entry, ArenaBytes(*planned)};
    for (const ir::Instruction* step : codegen::ExternalSteps(*planned)) {
      stage.externals.push_back(step->attributes.kernel.starts_with(onednn::Target::kPrefix)
                                    ? onednn_.Instantiate(*step)
                                    : InterpretedKernel({planned, step}));
    }
    return stage;
  }

  const int threads_;
  const codegen::Machine machine_;
  codegen::GemmTarget gemm_;
  onednn::Target onednn_;
  codegen::LoopTarget loops_;
  const std::vector<passes::Pass> passes_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Executable>> Compile(const ir::Function& function,
                                                          const RuntimeOptions& options) {
  if (absl::Status status = CheckCompilable(function, options); !status.ok()) return status;
  Compiler compiler(options);
  auto compiled = passes::RunPasses(function, compiler.passes());
  if (!compiled.ok()) return compiled.status();
  if (options.backend == Backend::kReference) return ReferenceExecutable(*std::move(compiled));
  try {
    return NativeExecutable(SignatureOf(function), compiler.Link(*std::move(compiled)));
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

absl::StatusOr<std::string> ProgramText(const ir::Function& function, const RuntimeOptions& options,
                                        std::string_view after) {
  if (after == "trace") return ir::Print(function);
  if (absl::Status status = CheckCompilable(function, options); !status.ok()) return status;
  const Compiler compiler(options);
  const std::vector<passes::Pass>& all = compiler.passes();
  const auto last =
      after.empty() ? all.end() - 1 : std::ranges::find(all, after, &passes::Pass::name);
  if (last == all.end()) {
    std::string message = "There is no pass \"" + std::string(after) + "\". Choose from trace";
    for (const passes::Pass& pass : all) message.append(", ").append(pass.name);
    return absl::InvalidArgumentError(message + ".");
  }
  const auto compiled = passes::RunPasses(function, {all.begin(), last + 1});
  if (!compiled.ok()) return compiled.status();
  return ir::Print(**compiled);
}

}  // namespace kerf::runtime
