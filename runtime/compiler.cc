#include "runtime/compiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "codegen/object.h"
#include "ir/buffer.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "passes/invariance.h"
#include "runtime/cores.h"
#include "runtime/dump.h"
#include "runtime/reference.h"
#include "runtime/thread_pool.h"
#include "runtime/trials.h"

namespace kerf::runtime {
namespace {

int ThreadCount(const RuntimeOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw Error(fmt::format("threads is {}. Give a number from 1 to {}, or 0 for every core.",
                            options.threads, kMostThreads));
  }
  return options.threads > 0 ? options.threads : AvailableCores();
}

codegen::Machine SharedHost(int threads) {
  codegen::Machine host = codegen::HostMachine(threads);
  const int sharers = ThreadsPerCore(threads);
  host.cache_bytes /= sharers;
  host.first_cache_bytes /= sharers;
  return host;
}

// All that generated code depends on, but for the cost model, which is part of the build.
std::string Describe(const codegen::Machine& machine) {
  return fmt::format("{} {} {} {} {} {} {} {} {}\n", machine.triple, machine.cpu, machine.features,
                     machine.vector_bytes, machine.vector_registers, machine.has_masks,
                     machine.first_cache_bytes, machine.cache_bytes, machine.threads);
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

}  // namespace

Compiler::Compiler(const RuntimeOptions& options)
    : Compiler(options, SharedHost(ThreadCount(options)), {}, /*widens_weights=*/true) {}

Compiler::Compiler(const RuntimeOptions& options, codegen::Machine machine,
                   std::optional<codegen::Machine> structure, bool widens_weights)
    : machine_(std::move(machine)),
      dump_folder_(DumpFolder(options)),
      cache_(options.cache && options.backend != Backend::kReference ? DiskCache::OfUser()
                                                                     : DiskCache()),
      tunes_(options.tune),
      winograd_(options.winograd),
      tiles_(machine_, winograd_),
      second_tiles_(machine_, winograd_, /*passed_over=*/1),
      third_tiles_(machine_, winograd_, /*passed_over=*/2),
      pairs_(machine_),
      onednn_(machine_),
      tuned_(
          Candidates(),
          [this](const ir::Function& kernel, size_t candidate, bool serial) {
            return Compiler({.winograd = winograd_, .cache = false},
                            serial ? machine_.Serial() : machine_)
                .CompileOn(candidate, kernel);
          },
          cache_, Describe(machine_)),
      loops_(machine_),
      passes_(Without(options.disabled_passes,
                      PassesFor(options, std::move(structure), widens_weights))) {}

std::vector<ir::Target*> Compiler::Candidates() {
  std::vector<ir::Target*> candidates = {&tiles_, &second_tiles_, &third_tiles_, &onednn_};
  if (winograd_) candidates.push_back(&pairs_);
  return candidates;
}

std::shared_ptr<const Executable> Compiler::CompileOn(size_t candidate,
                                                      const ir::Function& kernel) {
  const passes::PipelineOptions pipeline = {
      {{Candidates()[candidate]}, &tiles_}, &loops_, machine_};
  return NativeExecutable(SignatureOf(kernel),
                          Link(Checked(passes::RunPasses(kernel, passes::Pipeline(pipeline)))));
}

std::vector<passes::Pass> Compiler::PassesFor(const RuntimeOptions& options,
                                              std::optional<codegen::Machine> structure,
                                              bool widens_weights) {
  if (options.precision != DType::kFloat32 && options.precision != DType::kBFloat16)
    throw Error(fmt::format("The precision is float32 or bfloat16, and not {}.",
                            DTypeName(options.precision)));
  if (options.tune && options.backend != Backend::kAuto) {
    throw Error("Tuning chooses between backends, so it needs the backend \"auto\".");
  }
  if ((options.check || options.check_finite) && options.backend == Backend::kReference) {
    throw Error("Checks look at kernels, and the backend \"reference\" has none. Choose another.");
  }
  if (options.backend == Backend::kReference) return passes::ReferencePipeline();
  if (options.backend == Backend::kOneDnn)
    return passes::Pipeline({.kernels = {{&onednn_}, &tiles_},
                             .loops = &loops_,
                             .machine = machine_,
                             .products = {.precision = options.precision}});
  passes::PipelineOptions pipeline = {
      .kernels = {{&tiles_}},
      .loops = &loops_,
      .machine = machine_,
      .tiles = !options.check_finite,  // A tile does not know which samples it has.
      .products = {/*lowers_float32=*/true, options.winograd, widens_weights, options.precision},
      .structure = std::move(structure)};
  if (winograd_) pipeline.kernels.rivals.push_back(&pairs_);
  if (options.backend == Backend::kAuto) {
    pipeline.kernels.rivals.push_back(&onednn_);
    if (options.tune) pipeline.kernels.rivals = {&tuned_};
  }
  return passes::Pipeline(pipeline);
}

std::vector<passes::Pass> Compiler::TunePasses(const ir::Function& function) const {
  // On made-up arguments these might never end, or be seen.
  const auto is_unsafe = [](const ir::Instruction& op) {
    return passes::CallsHost(op) ||
           AnyWithin(op, [](const auto& each) { return each.op == ir::Op::kWhile; });
  };
  if (function.has_symbols() || std::ranges::any_of(function.instructions(), is_unsafe))
    return passes_;
  const std::vector<std::vector<std::string>> choices = {
      {}, {"slice-batch"}, {"tile-layers"}, {"merge-projections"}, {"append-in-place"}};
  const auto measure = [&] {
    std::set<std::string> texts;
    std::vector<size_t> distinct;
    std::vector<std::shared_ptr<const Executable>> rivals;
    for (size_t i = 0; i < choices.size(); ++i) {
      const std::shared_ptr<const ir::Function> planned =
          Checked(passes::RunPasses(function, Without(choices[i], passes_)));
      if (!texts.insert(ir::Print(*planned)).second) continue;
      distinct.push_back(i);
      rivals.push_back(NativeExecutable(SignatureOf(function), Link(planned)));
    }
    return std::to_string(rivals.size() > 1 ? distinct[Fastest(rivals)] : 0);
  };
  return Without(choices.at(std::stoul(
                     cache_.Get("passes " + Describe(machine_) + ir::Print(function), measure))),
                 passes_);
}

std::shared_ptr<const ir::Function> Compiler::Plan(const ir::Function& function) const {
  CheckSizesAreKnown(function);
  const std::vector<passes::Pass> passes = tunes_ ? TunePasses(function) : passes_;
  if (dump_folder_.empty()) return Checked(passes::RunPasses(function, passes));
  Dump dump(dump_folder_);
  return Checked(passes::RunPasses(function, passes, std::bind_front(&Dump::Add, &dump)));
}

NativeProgram Compiler::Link(const std::shared_ptr<const ir::Function>& planned,
                             Probe probe) const {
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
    program.prepare = {.stage = MakeStage(prepare->regions[0], object->Find(entries[1].symbol)),
                       .results = ir::TypesOf(prepare->results),
                       .transform = ir::Print(prepare->body(), {.names = false})};
    for (const ir::Value variable : prepare->operands) {
      program.prepare.variables.push_back(variable_numbers[variable.id()]);
    }
  }
  return program;
}

Stage Compiler::MakeStage(const std::shared_ptr<const ir::Function>& planned,
                          codegen::Entry entry) const {
  Stage stage = {entry, ArenaBytes(*planned)};
  for (const ir::Instruction* launch : codegen::ExternalLaunches(*planned)) {
    stage.externals.push_back(launch->schedule.plan<ir::OneDnnPlan>()
                                  ? onednn_.Instantiate(*launch)
                                  : InterpretedKernel({planned, launch}, SymbolsOf(*planned)));
  }
  return stage;
}

void CheckSizesAreKnown(const ir::Function& function) {
  const ir::Sizes symbols = SymbolsOf(function).all();
  const auto is_known = [&](const ir::Dim& size) {
    const auto is_given = [&](const ir::Dim& symbol) {
      return std::ranges::count(symbols, symbol) > 0 ? 0 : symbol;
    };
    return size.constant() || size.Replace(is_given).constant();
  };
  const auto check = [&](ir::Value value) {
    if (!ir::Contains(value.shape(), kNone) || std::ranges::all_of(value.sizes(), is_known)) return;
    throw Error("A program is compiled for known sizes, but this one has a " +
                ToString(value.type()) + ".");
  };
  for (const ir::Parameter& parameter : function.parameters()) check(parameter.value);
  for (const ir::Instruction& outer : function.instructions()) {
    AnyWithin(outer, [&](const ir::Instruction& op) {
      std::ranges::for_each(op.results, check);
      for (const auto& region : op.regions)
        std::ranges::for_each(region->parameters(), check, &ir::Parameter::value);
      if (std::holds_alternative<ir::Recurrence>(op.attributes) && !is_known(LengthOf(op)))
        throw Error("A program is compiled for known sizes, but a scan of this one has no length.");
      return false;
    });
  }
}

std::vector<codegen::EntryPoint> EntriesOf(const ir::Function& planned) {
  std::vector<codegen::EntryPoint> entries = {{"kerf_run", &planned}};
  if (const ir::Instruction* prepare = PrepareOf(planned))
    entries.push_back({"kerf_prepare", &prepare->body()});
  return entries;
}

const ir::Instruction* PrepareOf(const ir::Function& planned) {
  const auto prepare =
      std::ranges::find(planned.instructions(), ir::Op::kPrepare, &ir::Instruction::op);
  return prepare == planned.instructions().end() ? nullptr : &*prepare;
}

}  // namespace kerf::runtime
