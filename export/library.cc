#include "export/library.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/wording.h"
#include "codegen/constant_data.h"
#include "codegen/library.h"
#include "codegen/linker.h"
#include "export/header.h"
#include "export/memory_limit.h"
#include "export/origins.h"
#include "export/prepare.h"
#include "export/self_test.h"
#include "export/sizes.h"
#include "export/state.h"
#include "export/web_module.h"
#include "export/weights.h"
#include "ir/buffer.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "ir/widening.h"
#include "runtime/compiler.h"
#include "runtime/standalone/embedded.h"
#include "runtime/standalone/layout.h"

namespace kerf::aot {
namespace {

using codegen::Platform;
using standalone::Aligned;
using standalone::Slot;

constexpr int64_t kSlack = standalone::kAlignment;
// Of a 32-bit target's memory, and of a file whose code reaches its data by 32-bit offsets.
constexpr int64_t kMostNearBytes = INT32_MAX - (64 << 20);
// JavaScript compiles no module of over 1 GiB.
constexpr int64_t kMostWebBytes = (1 << 30) - (64 << 20);

std::string_view RuntimeOf(const Platform& platform) {
  // clang-format off
  switch (platform.system) {
    case Platform::kWindows:   return standalone::kWindowsRuntime;
    case Platform::kMacos:     return standalone::kMacosRuntime;
    case Platform::kWeb:       return standalone::kWebRuntime;
    case Platform::kBareMetal: return standalone::kCortexRuntime;
    case Platform::kLinux:     break;
  }
  // clang-format on
  return platform.name == "aarch64" ? standalone::kLinuxArmRuntime : standalone::kLinuxX86Runtime;
}

Variables ChangedBy(const LibraryPlan& plan) {
  std::vector<ExportedStep> steps = plan.predict.steps;
  if (plan.train) steps.push_back(plan.train->steps[0]);
  Variables changed;
  std::set<const runtime::Storage*> seen;
  for (const auto& [function, variables, batch, conditions] : steps) {
    const std::vector<bool> updated = runtime::SignatureOf(*function).updated;
    for (size_t i = 0; i < variables.size(); ++i) {
      if (updated[i] && seen.insert(variables[i].get()).second) changed.push_back(variables[i]);
    }
  }
  if (plan.learning_rate && !seen.contains(plan.learning_rate.get()))
    changed.push_back(plan.learning_rate);
  return changed;
}

RuntimeOptions OptionsOf(const LibraryPlan& plan) {
  return {.backend = Backend::kLlvm,
          .winograd = plan.winograd,
          .precision = plan.precision,
          .cache = false};
}

bool HasOperandOf(const ir::Function& function, bool (*is_wanted)(const ir::Instruction&, DType)) {
  return std::ranges::any_of(function.instructions(), [&](const ir::Instruction& outer) {
    return AnyWithin(outer, [&](const ir::Instruction& op) {
      return !op.operands.empty() && is_wanted(op, op.operands[0].dtype());
    });
  });
}

// Those that it would use on a machine that has them all.
codegen::Dots DotsOf(const LibraryPlan& plan) {
  const ir::Function& traced = *(plan.train ? *plan.train : plan.predict).steps[0].function;
  const auto is_narrow = [](const ir::Instruction&, DType dtype) {
    return ir::IsByte(dtype) || dtype == DType::kBFloat16;
  };
  if (plan.precision == DType::kFloat32 && !HasOperandOf(traced, is_narrow)) return {};
  const codegen::Machine best =
      codegen::FindCpus(plan.platform, {}, plan.threads, {true, true})[0].machine;
  const std::shared_ptr<const ir::Function> planned =
      runtime::Compiler(OptionsOf(plan), best).Plan(traced);
  return {HasOperandOf(*planned,
                       [](const ir::Instruction& op, DType dtype) {
                         return Has(op.op, ir::kProduct) && ir::IsByte(dtype);
                       }),
          HasOperandOf(*planned, [](const ir::Instruction& op, DType dtype) {
            return Has(op.op, ir::kProduct) && dtype == DType::kBFloat16;
          })};
}

void RefuseExternalLaunches(const ir::Function& planned) {
  for (const ir::Instruction* launch : codegen::ExternalLaunches(planned)) {
    if (launch->op == ir::Op::kCheck || launch->op == ir::Op::kRange) continue;
    throw Error(fmt::format(
        launch->op == ir::Op::kHostCall
            ? fmt::runtime(
                  "\"{0}\" runs C++ on arrays, which a library cannot hold. Write the layer in "
                  "Tensor ops, or cut the model before it.")
            : fmt::runtime("\"{0}\" has a {1} for which there is no generated kernel. Cut the "
                           "model before it."),
        launch->scope, Name(launch->op)));
  }
}

// What another call changes cannot be prepared ahead, and so is an input to this one. `storage`
// gets each parameter's, which is null for an input.
std::unique_ptr<ir::Function> WithStateAsInputs(const ExportedStep& step, const StateLayout& state,
                                                Variables& storage) {
  std::vector<ir::Parameter> parameters = step.function->parameters();
  const std::vector<bool> updated = runtime::SignatureOf(*step.function).updated;
  for (size_t variable = 0; ir::Parameter& parameter : parameters) {
    storage.push_back(parameter.is_variable ? step.variables[variable] : nullptr);
    if (parameter.is_variable && !updated[variable++] && state.OffsetOf(*storage.back()))
      parameter.is_variable = false;
  }
  ir::Rewriter rewriter(*step.function, parameters);
  for (const ir::Instruction& instruction : step.function->instructions())
    rewriter.Keep(instruction);
  return rewriter.Finish();
}

// Layers are restructured for one machine, so that all need the same weights: for the best one's
// vectors, which gain least from Winograd's larger weights, and for a middling cache.
codegen::Machine StructureFor(const std::vector<codegen::Cpu>& cpus) {
  codegen::Machine structure = cpus[0].machine;
  structure.cache_bytes = cpus[cpus.size() / 2].machine.cache_bytes;
  return structure;
}

class Builder {
 public:
  explicit Builder(const LibraryPlan& plan)
      : plan_(plan),
        cpus_(codegen::FindCpus(plan.platform, plan.cpus, plan.threads, DotsOf(plan))),
        structure_(StructureFor(cpus_)),
        state_(ChangedBy(plan), plan.numbered, plan.identity),
        interface_{Interface::Call(plan.predict)},
        weights_(plan.weights_file, plan.weights_path) {
    if (plan.train) interface_.train.emplace(*plan.train);
  }

  LibraryFiles Build() && {
    std::vector<standalone::Variant> variants;
    for (const auto& [name, level, machine] : cpus_) {
      interface_.cpus.push_back(name);
      parts_.variants.push_back({machine});
      runtime::Compiler compiler(OptionsOf(plan_), machine, structure_);
      variants.push_back({.level = level,
                          .predict = AddCall(plan_.predict, compiler),
                          .train = plan_.train ? AddCall(*plan_.train, compiler) : nullptr});
    }
    const int64_t initial_state = weights_.AddState(state_);
    const kerf_info* const info = Info();
    CheckSize();  // Before the model is run.
    const ExportedStep& sample = plan_.predict.steps[0];
    const int64_t answers = weights_.AddAnswers(
        SelfTestAnswers(sample, plan_.precision, cpus_.back().machine), MostAnswers(sample));
    AddToArchitecture(fmt::format("{} {} {}", initial_state, state_.size(), answers));
    // The header or the module has these, and would give new weights the old names.
    for (const char* key : {"class_names", "feature_names", "categories", "sample_rate"})
      AddToArchitecture(plan_.schema[key].ToJson());
    weights_.Finish(architecture_);
    const bool maps_weights = plan_.weights_apart && plan_.platform.is_hosted();
    parts_.data = data_.Add(standalone::Library{
        .info = info,
        .variant_count = std::ssize(variants),
        .variants = data_.Add(variants),
        .weights = plan_.weights_apart
                       ? nullptr
                       : data_.AddressOf<const unsigned char*>(codegen::kWeightsSymbol),
        .weights_bytes = weights_.size(),
        .architecture = architecture_,
        .initial_state = initial_state,
        .answers = answers,
        .learning_rate =
            plan_.learning_rate ? state_.OffsetOf(*plan_.learning_rate).value_or(0) : 0,
        .most_slots = most_slots_,
        .least_workspace_bytes = LeastWorkspaceBytes(),
        .types = ElementTypes(),
        .threads = plan_.threads > 1 ? data_.AddressOf<const standalone::Threads*>("kerf_threads")
                                     : nullptr,
        .files = maps_weights ? data_.AddressOf<const standalone::Files*>("kerf_files") : nullptr});
    return Files();
  }

 private:
  // Later steps pack their weights as the first did, and so add little but code.
  const standalone::Program* AddCall(const ExportedCall& call, runtime::Compiler& compiler) {
    std::vector<standalone::Program> programs;
    for (const ExportedStep& step : call.steps) {
      programs.insert(programs.begin(), AddProgram(call, step, compiler));
      compiler.KeepPanels();
    }
    return data_.Add(programs);
  }

  standalone::Program AddProgram(const ExportedCall& call, const ExportedStep& step,
                                 const runtime::Compiler& compiler) {
    Variables storage;
    const ir::Function& planned =
        *planned_.emplace_back(Plan(*WithStateAsInputs(step, state_, storage), compiler));
    RefuseExternalLaunches(planned);
    const std::vector<Slot> slots = Slots(planned, storage, compiler.machine());
    most_slots_ = std::max(most_slots_, SlotCount(planned));
    arena_bytes_ = std::max(arena_bytes_, ArenaBytes(planned).most());
    if (plan_.weights_apart) AddToArchitecture(ir::Print(planned, {.names = false}));
    for (const auto& [kind, at] : slots) AddToArchitecture(fmt::format("{} {}", kind, at));

    const std::string symbol = fmt::format("entry.{}", planned_.size());
    parts_.variants.back().entries.push_back({symbol, &planned});
    const ir::Symbols symbols = SymbolsOf(planned);
    const auto [formulas, slack_count] = FormulasFor(call, step, planned);
    parts_.formulas.push_back({symbol + ".sizes", symbols, formulas});
    return {.batch = step.batch,
            .entry = data_.AddressOf<codegen::Entry>(symbol),
            .slot_count = std::ssize(slots),
            .slots = data_.Add(slots),
            .given_count = std::ssize(symbols.given),
            .size_count = std::ssize(symbols.all()),
            .bounds = data_.Add(ir::BoundsOf(symbols.all())),
            .formulas = data_.AddressOf<codegen::Formulas>(symbol + ".sizes"),
            .formula_count = std::ssize(formulas),
            .slack_count = slack_count};
  }

  std::shared_ptr<const ir::Function> Plan(const ir::Function& step,
                                           const runtime::Compiler& compiler) const {
    std::shared_ptr<const ir::Function> planned = compiler.Plan(step);
    const auto beside_arena = [&] {
      return LeastWorkspaceBytes(SlotCount(*planned)) + state_.size();
    };
    const auto ram = [&] {
      return beside_arena() + Aligned(std::max(arena_bytes_, ArenaBytes(*planned).most()));
    };
    if (plan_.max_ram == 0 || ram() <= plan_.max_ram) return planned;
    // Winograd's convolution needs scratch.
    RuntimeOptions options = OptionsOf(plan_);
    options.winograd = false;
    const int64_t room = plan_.max_ram - beside_arena() - 2 * kSlack;
    if (room > 0) {
      planned = PlanWithin(room, planned, structure_, [&](const codegen::Machine& structure) {
        return runtime::Compiler(options, compiler.machine(), structure).Plan(step);
      });
    }
    if (ram() <= plan_.max_ram) return planned;
    const ir::Instruction* const largest = LargestLaunch(*planned);
    const std::string cause =
        room <= 0 || largest == nullptr || state_.size() > ArenaBytes(*planned).most()
            ? fmt::format(
                  "Its state takes {} of those, its tables {}, and its layers' results the rest.",
                  state_.size(), beside_arena() - state_.size())
            : fmt::format("The layer {:?} takes the most, and cannot be tiled further.",
                          largest->scope);
    throw Error(
        fmt::format("The library needs {} bytes of RAM, and the limit is {}. {} Raise the limit, "
                    "quantize the model, or make it or its batch smaller.",
                    ram(), plan_.max_ram, cause));
  }

  static int64_t SlotCount(const ir::Function& planned) {
    const ir::Instruction* prepare = runtime::PrepareOf(planned);
    return std::ssize(planned.parameters()) + std::ssize(planned.results()) +
           (prepare != nullptr ? std::ssize(prepare->results) : 0);
  }

  std::vector<Slot> Slots(const ir::Function& planned, const Variables& storage,
                          const codegen::Machine& machine) {
    const ir::Instruction* prepare = runtime::PrepareOf(planned);
    const ir::Uses uses(planned);
    std::vector<Slot> slots;
    for (int64_t i = 0, input = 0; i < std::ssize(storage); ++i) {
      const ir::Value value = planned.parameters()[i].value;
      if (!storage[i]) {
        slots.push_back({Slot::kInput, input++});
      } else if (const std::optional<int64_t> offset = state_.OffsetOf(*storage[i])) {
        slots.push_back({Slot::kState, *offset});
      } else {
        const bool is_read = uses.any(value) && (!prepare || uses.only(value) != prepare);
        slots.push_back(
            {Slot::kWeights,
             is_read ? weights_.Add(origins_.Of(*storage[i]), storage[i]->contents()) : 0});
      }
    }
    for (int64_t i = 0; i < std::ssize(planned.results()); ++i) slots.push_back({Slot::kOutput, i});
    if (prepare == nullptr) return slots;
    const ir::Function& body = prepare->body();
    RefuseExternalLaunches(body);
    Variables operands;
    std::vector<int> origins;
    for (const ir::Value operand : prepare->operands)
      origins.push_back(
          origins_.Of(*operands.emplace_back(storage.at(planned.PositionOf(operand)))));
    origins = origins_.OfResults(body, origins);
    PrepareInto(weights_, origins, body, operands, machine);
    for (const int origin : origins)
      slots.push_back({Slot::kWeights, weights_.Find(origin).value_or(0)});
    return slots;
  }

  void AddToArchitecture(std::string_view text) {
    architecture_ =
        static_cast<int64_t>(XXH3_64bits_withSeed(text.data(), text.size(), architecture_));
  }

  int64_t LeastWorkspaceBytes(int64_t slots = 0) const {
    return kSlack + plan_.threads * standalone::kAlignment +
           Aligned(std::max(slots, most_slots_) * plan_.platform.pointer_bytes);
  }

  const kerf_tensor* Describe(const std::vector<Interface::Port>& ports) {
    std::vector<kerf_tensor> tensors;
    for (const auto& [name, type] : ports) {
      tensors.push_back({.name = data_.AddText(name),
                         .dtype = InfoOf(type.dtype).c_constant,
                         .rank = type.rank(),
                         .shape = data_.Add(type.bounds()),
                         .bytes = type.bytes()});
    }
    return data_.Add(tensors);
  }

  const kerf_signature* Describe(const Interface::Call& call) {
    return data_.Add(kerf_signature{.batch = call.batch,
                                    .input_count = std::ssize(call.inputs),
                                    .inputs = Describe(call.inputs),
                                    .output_count = std::ssize(call.outputs),
                                    .outputs = Describe(call.outputs)});
  }

  const standalone::ElementType* ElementTypes() {
    std::vector<standalone::ElementType> types(kElementTypes.size());
    for (const DTypeInfo& type : kElementTypes)
      types.at(type.c_constant) = {type.kind, type.bits, type.digits};
    return data_.Add(types);
  }

  const kerf_info* Info() {
    interface_.workspace_bytes = LeastWorkspaceBytes() + Aligned(arena_bytes_);
    interface_.least_workspace_bytes = LeastWorkspaceBytes();
    interface_.state_bytes = state_.size();
    const std::vector<Interface::Port> arrays =
        ir::Join(interface_.predict.inputs, interface_.predict.outputs);
    interface_.self_test_bytes = kSlack +
                                 Aligned(std::ssize(arrays) * plan_.platform.pointer_bytes) +
                                 Aligned(state_.size());
    for (const Interface::Port& port : arrays) {
      interface_.self_test_bytes += Aligned(port.type.bytes());
      array_bytes_ += port.type.bytes();
    }
    return data_.Add(kerf_info{.name = data_.AddText(plan_.model_name),
                               .workspace_bytes = interface_.workspace_bytes,
                               .state_bytes = interface_.state_bytes,
                               .self_test_bytes = interface_.self_test_bytes,
                               .threads = plan_.threads,
                               .predict = Describe(interface_.predict),
                               .train = interface_.train ? Describe(*interface_.train) : nullptr});
  }

  void CheckSize() const {
    const int64_t all = weights_.size() + interface_.workspace_bytes + state_.size() + array_bytes_;
    if (plan_.platform.pointer_bytes == 4 && all > kMostNearBytes) {
      throw Error(
          fmt::format("The library would take {} MiB, and {} has room for {}. Quantize the model, "
                      "or give its inputs smaller sizes.",
                      all >> 20, plan_.platform.name, kMostNearBytes >> 20));
    }
    const int64_t room = plan_.platform.system == Platform::kWeb ? kMostWebBytes : kMostNearBytes;
    if (plan_.platform.system != Platform::kLinux && !plan_.weights_apart &&
        weights_.size() > room) {
      throw Error(Worded(
          "The weights take {} MiB, and a library for {} has room for {}. Use --external-weights.",
          weights_.size() >> 20, plan_.platform.name, room >> 20));
    }
  }

  std::string Object() {
    parts_.platform = &plan_.platform;
    parts_.runtime = RuntimeOf(plan_.platform);
    parts_.data_symbol = "kerf_library";
    parts_.runtime_prefix = "kerf_api";
    parts_.prefix = plan_.prefix;
    const bool is_linux = plan_.platform.system == Platform::kLinux;
    // For `kerf run`, which has no header. Objects that are linked together have none.
    if (is_linux && plan_.kind == codegen::LibraryKind::kShared)
      parts_.strings = {{"kerf_prefix", plan_.prefix}, {"kerf_names", plan_.names_json}};
    const std::string weights = is_linux || plan_.weights_apart ? "" : weights_.Read();
    parts_.weights = weights;
    parts_.weights_section_bytes = is_linux && !plan_.weights_apart ? weights_.size() : 0;
    return codegen::EmitLibraryObject(parts_);
  }

  LibraryFiles Files() {
    std::string object = Object();
    codegen::Linked linked = codegen::Link(std::move(object), parts_.weights_section_bytes,
                                           plan_.platform, plan_.kind, plan_.file_name);
    LibraryFiles files = {
        .code_before = std::move(linked.file.before),
        .code_after = std::move(linked.file.after),
        .has_weights_between = parts_.weights_section_bytes > 0,
        .code_bytes = linked.loaded_bytes - (plan_.weights_apart ? 0 : weights_.size()),
        .weights_bytes = weights_.size(),
        .workspace_bytes = interface_.workspace_bytes,
        .state_bytes = state_.size(),
        .array_bytes = array_bytes_};
    if (plan_.platform.system == Platform::kWeb) {
      files.code_after += InterfaceSection(plan_, interface_);
      files.beside = {{".mjs", WriteWebModule(plan_, interface_)},
                      {".d.mts", WriteWebTypes(plan_, interface_)}};
    } else {
      files.beside = {{".h", WriteHeader(plan_, interface_)},
                      {".lib", std::move(linked.import_library)}};
    }
    return files;
  }

  const LibraryPlan& plan_;
  const std::vector<codegen::Cpu> cpus_;
  const codegen::Machine structure_;
  const StateLayout state_;
  Interface interface_;
  Origins origins_;
  Weights weights_;
  codegen::ConstantData data_;
  codegen::LibraryParts parts_;
  std::vector<std::shared_ptr<const ir::Function>> planned_;
  int64_t most_slots_ = 0, arena_bytes_ = 0, array_bytes_ = 0;
  int64_t architecture_ = 0;  // See standalone::WeightsHeader.
};

}  // namespace

LibraryFiles BuildLibrary(const LibraryPlan& plan) try {
  return Builder(plan).Build();
} catch (const ir::NumberNeeded& need) {
  throw Error(
      fmt::format("The size {} cannot be free, since {:?} has a {} that needs its number. Give "
                  "that axis a number.",
                  need.symbols.at(0), need.scope, need.op_name));
}

}  // namespace kerf::aot
