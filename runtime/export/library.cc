#include "runtime/export/library.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <ranges>
#include <set>
#include <unordered_map>

#include "codegen/library.h"
#include "codegen/linker.h"
#include "codegen/object.h"
#include "ir/buffer.h"
#include "ir/rewriter.h"
#include "runtime/compiler.h"
#include "runtime/export/header.h"
#include "runtime/export/state.h"
#include "runtime/standalone/embedded.h"
#include "runtime/standalone/layout.h"
#include "runtime/thread_pool.h"

namespace kerf::runtime {
namespace {

using codegen::Word;
using standalone::Aligned;
using standalone::Slot;
using Words = std::vector<Word>;

// Of each output, for the self-test, which allows for another machine's rounding.
constexpr int64_t kMostAnswers = 16;
constexpr double kSelfTestTolerance = 1e-3;
// Where a model magnifies rounding errors, the tolerance grows by as much as the answer moves
// when the inputs move by this fraction, which is about 100 units in the last place.
constexpr double kNudge = 1e-5;

constexpr std::string_view kWeightsMagic = "KERFWT01";

void Append(Words& words, const Words& more) { std::ranges::copy(more, std::back_inserter(words)); }

std::string_view BytesOf(const Array& array) {
  return {reinterpret_cast<const char*>(array.bytes()), array.byte_size()};
}

// The library's constant data. What several programs read in the same form is stored once.
class Weights {
 public:
  int64_t Add(std::string_view bytes) {
    const size_t hash = std::hash<std::string_view>()(bytes);
    for (auto [known, end] = offsets_.equal_range(hash); known != end; ++known) {
      if (std::string_view(all_).substr(known->second).starts_with(bytes)) return known->second;
    }
    const int64_t offset = offsets_.emplace(hash, ir::AlignedBytes(std::ssize(all_)))->second;
    all_.resize(offset);
    all_ += bytes;
    return offset;
  }

  // Stamps the library's id on the header, and on a copy of the state. Returns where that is.
  int64_t Finish(std::string state) {
    id_ =
        static_cast<int64_t>(std::hash<std::string>()(all_) * 31 + std::hash<std::string>()(state));
    for (std::string* block : {&all_, &state}) {
      if (!block->empty())
        std::memcpy(&(*block)[offsetof(standalone::Header, id)], &id_, sizeof id_);
    }
    return Add(state);
  }

  int64_t id() const { return id_; }
  std::string& all() { return all_; }

 private:
  std::string all_ = std::string(kWeightsMagic) + std::string(sizeof(int64_t), '\0');
  std::unordered_multimap<size_t, int64_t> offsets_;
  int64_t id_ = 0;
};

Variables ChangedBy(const LibraryPlan& plan) {
  std::vector<ExportedStep> steps = plan.predict.steps;
  if (plan.train) steps.push_back(plan.train->steps[0]);
  Variables changed;
  std::set<const Storage*> seen;
  for (const auto& [function, variables, batch] : steps) {
    const std::vector<bool> updated = SignatureOf(*function).updated;
    for (size_t i = 0; i < variables.size(); ++i) {
      if (updated[i] && seen.insert(variables[i].get()).second) changed.push_back(variables[i]);
    }
  }
  return changed;
}

// Runs a `prepare` region here, in the layouts of the machine that it was planned for. The padding
// of the results is zero, so that the library's bytes depend on nothing else.
std::vector<Array> Prepare(const ir::Instruction& prepare, const Variables& operands,
                           const codegen::Machine& target) {
  const codegen::EntryPoint entry = {"kerf_prepare", prepare.body.get()};
  const codegen::LoadedObject code(codegen::EmitObject({&entry, 1}, codegen::EmulatedHere(target)));
  std::vector<void*> buffers;
  for (const auto& operand : operands)
    buffers.push_back(const_cast<std::byte*>(operand->contents().bytes()));
  std::vector<Array> results;
  for (const ir::Value result : prepare.results) {
    buffers.push_back(
        results.emplace_back(Array::Zeros({result.type().bytes()}, DType::kUInt8)).bytes());
  }
  Array arena = Array::Zeros({ArenaBytes(*prepare.body)}, DType::kUInt8);
  const auto failed_check = [](codegen::Context*, int64_t index, void* const*) {
    return static_cast<int32_t>(index + 1);
  };
  codegen::Context context = {PoolParallel, failed_check};
  if (const int32_t failed = code.Find(entry.symbol)(&context, buffers.data(), arena.bytes())) {
    throw Error(
        fmt::format("{:?} has a fixed index that is out of range, or divides by a fixed zero. "
                    "Predict with the model to see the value.",
                    codegen::ExternalSteps(*prepare.body)[failed - 1]->scope));
  }
  return results;
}

void RefuseExternalSteps(const ir::Function& planned) {
  for (const ir::Instruction* step : codegen::ExternalSteps(planned)) {
    if (step->op == ir::Op::kCheck) continue;
    throw Error(fmt::format(
        step->op == ir::Op::kHostCall
            ? fmt::runtime(
                  "\"{0}\" runs C++ on arrays, which a library cannot hold. Write the layer in "
                  "Tensor ops, or cut the model before it.")
            : fmt::runtime("\"{0}\" has a {1} for which there is no generated kernel. Cut the "
                           "model before it."),
        step->scope, Name(step->op)));
  }
}

std::vector<Array> SelfTestSample(const std::vector<ir::Type>& types, double nudge) {
  std::vector<Array> inputs;
  for (const ir::Type& type : types) {
    const bool is_float = IsFloat(type.dtype);
    std::vector<double> sample(type.size());
    for (int64_t i = 0; i < type.size(); ++i) {
      sample[i] = standalone::SampleElement(std::ssize(inputs), i, is_float);
      if (is_float) sample[i] *= i % 2 == 0 ? 1 + nudge : 1 - nudge;
    }
    inputs.push_back(Array(type.shape, sample).AsType(type.dtype));
  }
  return inputs;
}

Word Describe(const std::vector<Interface::Port>& ports) {
  Words tensors;
  for (const auto& [name, type] : ports) {
    Append(tensors, {Word::OfBytes(name), static_cast<int64_t>(type.dtype), type.rank(),
                     Word::Of({type.shape.begin(), type.shape.end()}), type.bytes()});
  }
  return Word::Of(tensors);
}

Word Describe(const Interface::Call& call) {
  return Word::Of({call.batch, std::ssize(call.inputs), Describe(call.inputs),
                   std::ssize(call.outputs), Describe(call.outputs)});
}

// The words that it makes are the structures of standalone/layout.h and api.h.
class Builder {
 public:
  explicit Builder(const LibraryPlan& plan)
      : plan_(plan),
        state_(ChangedBy(plan), plan.numbered, plan.identity),
        interface_{Interface::Call(plan.predict)} {
    if (plan.train) interface_.train.emplace(*plan.train);
  }

  LibraryFiles Build() && {
    if (plan_.threads < 1 || plan_.threads > kMostThreads) {
      throw Error(
          fmt::format("threads is {}. Give a number from 1 to {}.", plan_.threads, kMostThreads));
    }
    const std::vector<codegen::Cpu> cpus =
        codegen::FindCpus(plan_.architecture, plan_.cpus, plan_.threads);
    Words variants;
    for (const auto& [name, level, machine] : cpus) {
      interface_.cpus.push_back(name);
      parts_.variants.push_back({machine});
      Compiler compiler({.backend = Backend::kLlvm, .winograd = plan_.winograd, .cache = false},
                        machine);
      const Word predict = AddCall(plan_.predict, compiler);
      Append(variants, {level, predict, plan_.train ? AddCall(*plan_.train, compiler) : Word(0)});
    }
    const int64_t initial_state = weights_.Finish(state_.initial());
    const Words answers = Answers(cpus.back().machine);
    parts_.data = {
        Info(),
        weights_.id(),
        std::ssize(cpus),
        Word::Of(variants),
        plan_.weights_apart ? Word(0) : Word::OfBytes(weights_.all(), ir::kBufferAlignment),
        std::ssize(weights_.all()),
        standalone::Checksum(weights_.all().data(), std::ssize(weights_.all())),
        initial_state,
        most_slots_,
        static_cast<int64_t>(answers.size() * sizeof(int64_t) / sizeof(standalone::Answer)),
        Word::Of(answers)};
    std::string code = Link(cpus[0].machine.triple);
    return {std::move(code), WriteHeader(plan_, interface_),
            plan_.weights_apart ? std::move(weights_.all()) : ""};
  }

 private:
  // Later steps pack their weights as the first did, and so add little but code.
  Word AddCall(const ExportedCall& call, Compiler& compiler) {
    Words programs;
    for (const ExportedStep& step : call.steps) {
      Words program = AddProgram(step, compiler);
      Append(program, programs);
      programs = std::move(program);
      compiler.KeepPanels();
    }
    return Word::Of(programs);
  }

  Words AddProgram(const ExportedStep& step, const Compiler& compiler) {
    // What another call changes cannot be prepared ahead, and so is an input to this one.
    std::vector<ir::Parameter> parameters = step.function->parameters();
    const std::vector<bool> updated = SignatureOf(*step.function).updated;
    Variables storage;  // For each parameter; null for an input.
    for (size_t variable = 0; ir::Parameter& parameter : parameters) {
      storage.push_back(parameter.is_variable ? step.variables[variable] : nullptr);
      if (parameter.is_variable && !updated[variable++] && state_.OffsetOf(*storage.back()))
        parameter.is_variable = false;
    }
    ir::Rewriter rewriter(*step.function, parameters);
    for (const ir::Instruction& instruction : step.function->instructions())
      rewriter.Keep(instruction);
    const ir::Function& planned = *planned_.emplace_back(compiler.Plan(*rewriter.Finish()));
    RefuseExternalSteps(planned);

    const Words slots = Slots(planned, storage, compiler.machine());
    const auto count = static_cast<int64_t>(slots.size() * sizeof(int64_t) / sizeof(Slot));
    most_slots_ = std::max(most_slots_, count);
    arena_bytes_ = std::max(arena_bytes_, ArenaBytes(planned));
    const std::string symbol = fmt::format("entry.{}", planned_.size());
    parts_.variants.back().entries.push_back({symbol, &planned});
    return {step.batch, Word::OfEntry(symbol), count, Word::Of(slots)};
  }

  Words Slots(const ir::Function& planned, const Variables& storage,
              const codegen::Machine& machine) {
    const ir::Instruction* prepare = PrepareOf(planned);
    const ir::Uses uses(planned);
    Words slots;
    std::map<int, std::shared_ptr<Storage>> by_id;
    for (int64_t i = 0, input = 0; i < std::ssize(storage); ++i) {
      const ir::Value value = planned.parameters()[i].value;
      if (!(by_id[value.id()] = storage[i])) {
        Append(slots, {Slot::kInput, input++});
      } else if (const std::optional<int64_t> offset = state_.OffsetOf(*storage[i])) {
        Append(slots, {Slot::kState, *offset});
      } else {
        const bool is_read = uses.any(value) && (!prepare || uses.only(value) != prepare);
        Append(slots,
               {Slot::kWeights, is_read ? weights_.Add(BytesOf(storage[i]->contents())) : 0});
      }
    }
    for (int64_t i = 0; i < std::ssize(planned.results()); ++i) Append(slots, {Slot::kOutput, i});
    if (prepare == nullptr) return slots;
    RefuseExternalSteps(*prepare->body);
    Variables operands;
    for (const ir::Value operand : prepare->operands) operands.push_back(by_id.at(operand.id()));
    for (const Array& result : Prepare(*prepare, operands, machine)) {
      Append(slots, {Slot::kWeights, weights_.Add(BytesOf(result))});
    }
    return slots;
  }

  // They are computed with the least that any machine here has, and so are the same on all.
  Words Answers(const codegen::Machine& target) const {
    const ExportedStep& step = plan_.predict.steps[0];
    Compiler compiler({.backend = Backend::kLlvm, .winograd = false, .cache = false},
                      codegen::EmulatedHere(target));
    const auto executable =
        NativeExecutable(SignatureOf(*step.function), compiler.Link(compiler.Plan(*step.function)));
    const auto predict = [&](double nudge) {
      Variables variables = step.variables;
      for (auto& variable : variables) {
        if (state_.OffsetOf(*variable))
          variable = std::make_shared<Storage>(variable->contents().Clone());
      }
      return executable->Call(*Checked(executable->Bind(variables)),
                              SelfTestSample(executable->signature().inputs, nudge));
    };
    const auto results = predict(0), nearby = predict(kNudge);
    Words answers;
    if (absl::IsUnknown(results.status())) return answers;  // A check refuses the sample.
    const std::vector<Array> nudged = Checked(nearby.ok() ? nearby : results);
    for (int64_t output = 0; const Array& result : Checked(results)) {
      double largest = 1e-3;
      for (const double x : result.ToVector<double>())
        largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
      for (int64_t i = 0, count = std::min(result.size(), kMostAnswers); i < count; ++i) {
        const int64_t position = (i + 1) * result.size() / count - 1;
        const double value = result.At(position), moved = nudged[output].At(position);
        if (std::isnan(value) != std::isnan(moved)) continue;
        const double tolerance = (IsFloat(result.dtype()) ? kSelfTestTolerance * largest : 0) +
                                 (value == moved ? 0 : std::abs(value - moved));
        Append(answers, {output, position, std::bit_cast<int64_t>(value),
                         std::bit_cast<int64_t>(tolerance)});
      }
      ++output;
    }
    return answers;
  }

  Word Info() {
    constexpr int64_t kPointerBytes = 8, kSlack = standalone::kAlignment;
    interface_.workspace_bytes = kSlack + plan_.threads * standalone::kAlignment +
                                 Aligned(most_slots_ * kPointerBytes) + Aligned(arena_bytes_);
    interface_.state_bytes = std::ssize(state_.initial());
    const auto& [batch, inputs, outputs] = interface_.predict;
    interface_.self_test_bytes =
        kSlack + Aligned((std::ssize(inputs) + std::ssize(outputs)) * kPointerBytes) +
        Aligned(interface_.state_bytes);
    for (const auto* ports : {&inputs, &outputs}) {
      for (const Interface::Port& port : *ports)
        interface_.self_test_bytes += Aligned(port.type.bytes());
    }
    return Word::Of({Word::OfBytes(plan_.model_name), interface_.workspace_bytes,
                     interface_.state_bytes, interface_.self_test_bytes, plan_.threads,
                     Describe(interface_.predict),
                     interface_.train ? Describe(*interface_.train) : Word(0)});
  }

  std::string Link(const std::string& triple) {
    parts_.runtime =
        triple.starts_with("aarch64") ? standalone::kArmRuntime : standalone::kX86Runtime;
    parts_.data_symbol = "kerf_library";
    parts_.runtime_prefix = "kerf_api";
    parts_.prefix = plan_.prefix;
    // For whoever opens the library without its header. Objects that are linked together have none.
    if (plan_.kind == LibraryPlan::kShared)
      parts_.strings = {{"kerf_prefix", plan_.prefix}, {"kerf_names", plan_.names_json}};
    std::string object = codegen::EmitLibraryObject(parts_);
    if (plan_.kind == LibraryPlan::kObject) return object;
    return plan_.kind == LibraryPlan::kArchive
               ? codegen::MakeArchive(object, plan_.prefix + ".o")
               : codegen::MakeSharedLibrary(object, triple, plan_.file_name);
  }

  const LibraryPlan& plan_;
  const StateLayout state_;
  Interface interface_;
  Weights weights_;
  codegen::LibraryParts parts_;
  std::vector<std::shared_ptr<const ir::Function>> planned_;
  int64_t most_slots_ = 0, arena_bytes_ = 0;
};

}  // namespace

LibraryFiles BuildLibrary(const LibraryPlan& plan) { return Builder(plan).Build(); }

bool IsExportedWeights(std::string_view content) { return content.starts_with(kWeightsMagic); }

}  // namespace kerf::runtime
