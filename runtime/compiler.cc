#include "runtime/compiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "codegen/object.h"
#include "ir/buffer.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "runtime/cores.h"
#include "runtime/dump.h"
#include "runtime/reference.h"
#include "runtime/thread_pool.h"

namespace kerf::runtime {
namespace {

int ThreadCount(const RuntimeOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw Error(fmt::format("threads is {}. Give a number from 1 to {}, or 0 for every core.",
                            options.threads, kMostThreads));
  }
  return options.threads > 0 ? options.threads : AvailableCores();
}

// All that generated code depends on.
std::string Describe(const codegen::Machine& machine) {
  return fmt::format("{} {} {} {} {}\n", machine.triple, machine.cpu, machine.features,
                     machine.cache_bytes, machine.threads);
}

// The interpreter's programs are many and small, and no pass changes them.
std::string DumpFolder(const RuntimeOptions& options) {
  const char* const variable = secure_getenv("KERF_DUMP_DIR");
  const bool inherits =
      options.dump_dir.empty() && variable != nullptr && options.backend != Backend::kReference;
  return inherits ? variable : options.dump_dir;
}

std::vector<passes::Pass> Without(const std::vector<std::string>& disabled,
                                  std::vector<passes::Pass> pipeline) {
  std::vector<std::string_view> optional;
  for (const passes::Pass& pass : passes::Pipeline({})) {
    if (!pass.is_required) optional.push_back(pass.name);
  }
  for (const std::string& name : disabled) {
    if (std::ranges::count(optional, name) == 0) {
      throw Error(fmt::format("\"{}\" is not a pass that can be turned off. Those are {}.", name,
                              fmt::join(optional, ", ")));
    }
    std::erase_if(pipeline, [&](const passes::Pass& pass) { return pass.name == name; });
  }
  return pipeline;
}

bool IsOneDnn(const ir::Instruction* step) {
  return step->attributes.kernel.starts_with(onednn::Target::kPrefix);
}

}  // namespace

Compiler::Compiler(const RuntimeOptions& options)
    : Compiler(options, codegen::HostMachine(ThreadCount(options))) {}

Compiler::Compiler(const RuntimeOptions& options, codegen::Machine machine)
    : machine_(std::move(machine)),
      dump_folder_(DumpFolder(options)),
      cache_(options.cache && options.backend != Backend::kReference ? DiskCache::OfUser()
                                                                     : DiskCache()),
      best_tiles_(machine_, codegen::TileTarget::kWhereItBeatsALibrary, options.winograd),
      tiles_(machine_, codegen::TileTarget::kAllThatItCan, options.winograd),
      onednn_(machine_.threads),
      tuned_(
          {&tiles_, &onednn_},
          [this](const ir::Function& kernel, ir::Target& target) {
            auto planned =
                passes::RunPasses(kernel, passes::Pipeline({{&target, &tiles_}, &loops_}));
            return NativeExecutable(SignatureOf(kernel), Link(Checked(std::move(planned))));
          },
          cache_, Describe(machine_)),
      passes_(Without(options.disabled_passes, PassesFor(options))) {}

std::vector<passes::Pass> Compiler::PassesFor(const RuntimeOptions& options) {
  if (options.tune && options.backend != Backend::kAuto) {
    throw Error("Tuning chooses between backends, so it needs the backend \"auto\".");
  }
  if ((options.check || options.check_finite) && options.backend == Backend::kReference) {
    throw Error("Checks look at kernels, and the backend \"reference\" has none. Choose another.");
  }
  if (options.backend == Backend::kReference) return passes::ReferencePipeline();
  if (options.backend == Backend::kOneDnn) return passes::Pipeline({{&onednn_, &tiles_}, &loops_});
  passes::PipelineOptions pipeline = {
      .kernels = {&tiles_},
      .loops = &loops_,
      .tiling = {machine_.cache_bytes, machine_.threads},
      .convolutions = {/*lowers_float32=*/true, options.winograd,
                       static_cast<int>(machine_.Lanes(DType::kFloat32)), machine_.cache_bytes}};
  if (options.backend == Backend::kAuto) {
    pipeline.kernels = {&best_tiles_, &onednn_, &tiles_};
    if (options.tune) pipeline.kernels = {&tuned_};
  }
  return passes::Pipeline(pipeline);
}

std::shared_ptr<const ir::Function> Compiler::Plan(const ir::Function& function) const {
  CheckStaticShapes(function);
  if (dump_folder_.empty()) return Checked(passes::RunPasses(function, passes_));
  Dump dump(dump_folder_);
  return Checked(passes::RunPasses(function, passes_, std::bind_front(&Dump::Add, &dump)));
}

NativeProgram Compiler::Link(const std::shared_ptr<const ir::Function>& planned, Probe probe) {
  const ir::Instruction* prepare = PrepareOf(*planned);
  std::vector<codegen::EntryPoint> entries = EntriesOf(*planned);
  entries[0].probed = probe != nullptr;
  const std::string code =
      cache_.Get((probe ? "probed code " : "code ") + Describe(machine_) + ir::Print(*planned),
                 [&] { return codegen::EmitObject(entries, machine_); });
  const auto object = std::make_shared<codegen::LoadedObject>(code);

  if (secure_getenv("KERF_PERF_MAP") != nullptr) object->TellPerf(code, entries[0].symbol);

  NativeProgram program = {.run = MakeStage(planned, object->Find(entries[0].symbol)),
                           .probe = std::move(probe),
                           .code = object};
  const ir::Uses uses(*planned);
  std::vector<size_t> variable_numbers(planned->value_count());
  for (const auto& [value, name, is_variable] : planned->parameters()) {
    program.is_variable.push_back(is_variable);
    if (!is_variable) continue;
    variable_numbers[value.id()] = program.only_prepared.size();
    program.only_prepared.push_back(prepare && uses.only(value) == prepare);
  }
  if (prepare) {
    program.prepare = {.stage = MakeStage(prepare->body, object->Find(entries[1].symbol)),
                       .results = ir::TypesOf(prepare->results),
                       .transform = ir::Print(*prepare->body, {.names = false})};
    for (const ir::Value variable : prepare->operands) {
      program.prepare.variables.push_back(variable_numbers[variable.id()]);
    }
  }
  return program;
}

Stage Compiler::MakeStage(const std::shared_ptr<const ir::Function>& planned,
                          codegen::Entry entry) {
  Stage stage = {entry, ArenaBytes(*planned)};
  for (const ir::Instruction* step : codegen::ExternalSteps(*planned)) {
    stage.externals.push_back(IsOneDnn(step) ? onednn_.Instantiate(*step)
                                             : InterpretedKernel({planned, step}));
  }
  return stage;
}

void CheckStaticShapes(const ir::Function& function) {
  const auto check = [](ir::Value value) {
    if (!ir::Contains(value.shape(), kNone)) return;
    throw Error("A program is compiled for known sizes, but this one has a " +
                ToString(value.type()) + ".");
  };
  for (const ir::Parameter& parameter : function.parameters()) check(parameter.value);
  for (const ir::Instruction& instruction : function.instructions()) {
    std::ranges::for_each(instruction.results, check);
    if (instruction.attributes.length == kNone)
      throw Error("A program is compiled for known sizes, but a scan of this one has no length.");
    if (instruction.body) CheckStaticShapes(*instruction.body);
  }
}

std::vector<codegen::EntryPoint> EntriesOf(const ir::Function& planned) {
  std::vector<codegen::EntryPoint> entries = {{"kerf_run", &planned}};
  if (const ir::Instruction* prepare = PrepareOf(planned))
    entries.push_back({"kerf_prepare", prepare->body.get()});
  return entries;
}

const ir::Instruction* PrepareOf(const ir::Function& planned) {
  const auto prepare =
      std::ranges::find(planned.instructions(), ir::Op::kPrepare, &ir::Instruction::op);
  return prepare == planned.instructions().end() ? nullptr : &*prepare;
}

}  // namespace kerf::runtime
