#include "export/library.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>
#include <set>

#include "codegen/library.h"
#include "codegen/linker.h"
#include "export/header.h"
#include "export/prepare.h"
#include "export/sizes.h"
#include "export/state.h"
#include "export/weights.h"
#include "ir/buffer.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "runtime/compiler.h"
#include "runtime/standalone/embedded.h"
#include "runtime/standalone/layout.h"
#include "runtime/thread_pool.h"

namespace kerf::aot {
namespace {

using codegen::Word;
using standalone::Aligned;
using standalone::Slot;
using Words = std::vector<Word>;

constexpr int64_t kPointerBytes = 8, kSlack = standalone::kAlignment;

// Of each output, for the self-test, which allows for another machine's rounding.
constexpr int64_t kMostAnswers = 16;
constexpr double kSelfTestTolerance = 1e-3;
// Where a model magnifies rounding errors, the tolerance grows by as much as the answer moves
// when the inputs move by this fraction, which is about 100 units in the last place.
constexpr double kNudge = 1e-5;

void Append(Words& words, const Words& more) { std::ranges::copy(more, std::back_inserter(words)); }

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
      codegen::FindCpus(plan.architecture, {}, plan.threads, {true, true})[0].machine;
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

Array FromNumbers(const std::vector<double>& numbers, DType dtype) {
  if (dtype != DType::kString) return Array({std::ssize(numbers)}, numbers).AsType(dtype);
  std::vector<std::string> texts;
  texts.reserve(numbers.size());
  for (const double size : numbers)
    texts.emplace_back(standalone::kSampleText, static_cast<size_t>(size));
  return Array::Strings(texts);
}

std::vector<Array> AsNumbers(std::vector<Array> arrays) {
  for (Array& array : arrays) {
    if (array.dtype() != DType::kString) continue;
    std::vector<uint64_t> sizes;
    for (const StringRef& text : array.values<StringRef>()) sizes.push_back(text.size);
    array = Array(array.shape(), sizes);
  }
  return arrays;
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
    inputs.push_back(FromNumbers(sample, type.dtype).Reshape(type.bounds()));
  }
  return inputs;
}

Word Describe(const std::vector<Interface::Port>& ports) {
  Words tensors;
  for (const auto& [name, type] : ports) {
    const Shape shape = type.bounds();
    Append(tensors, {Word::OfBytes(name), InfoOf(type.dtype).c_constant, type.rank(),
                     Word::Of({shape.begin(), shape.end()}), type.bytes()});
  }
  return Word::Of(tensors);
}

Word DescribeElementTypes() {
  auto types = kElementTypes;
  std::ranges::sort(types, {}, &DTypeInfo::c_constant);
  Words words;
  for (const DTypeInfo& type : types) Append(words, {int64_t{type.kind}, type.bits, type.digits});
  return Word::Of(words);
}

// Another machine's rounding may tip a value over to the next of a narrow type.
double SelfTestTolerance(const ir::Function& function, DType precision) {
  const auto for_digits = [](DType dtype) { return std::ldexp(4, 1 - InfoOf(dtype).digits); };
  double tolerance = std::max(kSelfTestTolerance, for_digits(precision));
  for (const ir::Instruction& instruction : function.instructions()) {
    for (const ir::Value x : instruction.results) {
      const bool is_quantized = ir::IsByte(x.dtype()) && instruction.op == ir::Op::kConvert &&
                                IsFloat(instruction.operands[0].dtype());
      if (IsFloat(x.dtype()) || is_quantized)
        tolerance = std::max(tolerance, for_digits(x.dtype()));
    }
  }
  return tolerance;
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
        interface_{Interface::Call(plan.predict)},
        weights_(plan.weights_file, plan.weights_path) {
    if (plan.train) interface_.train.emplace(*plan.train);
  }

  LibraryFiles Build() && {
    if (plan_.threads < 1 || plan_.threads > runtime::kMostThreads) {
      throw Error(fmt::format("threads is {}. Give a number from 1 to {}.", plan_.threads,
                              runtime::kMostThreads));
    }
    const std::vector<codegen::Cpu> cpus =
        codegen::FindCpus(plan_.architecture, plan_.cpus, plan_.threads, DotsOf(plan_));
    Words variants;
    for (const auto& [name, level, machine] : cpus) {
      interface_.cpus.push_back(name);
      parts_.variants.push_back({machine});
      runtime::Compiler compiler(OptionsOf(plan_), machine);
      const Word predict = AddCall(plan_.predict, compiler);
      Append(variants, {level, predict, plan_.train ? AddCall(*plan_.train, compiler) : Word(0)});
    }
    const int64_t initial_state = weights_.Finish(state_);
    const Words answers = Answers(cpus.back().machine);
    parts_.data = {
        Info(),
        weights_.id(),
        std::ssize(cpus),
        Word::Of(variants),
        plan_.weights_apart ? Word(0) : Word::OfWeights(),
        weights_.size(),
        plan_.weights_apart ? weights_.Checksum() : 0,
        initial_state,
        most_slots_,
        LeastWorkspaceBytes(),
        static_cast<int64_t>(answers.size() * sizeof(int64_t) / sizeof(standalone::Answer)),
        Word::Of(answers),
        DescribeElementTypes()};
    parts_.weights_bytes = plan_.weights_apart ? 0 : weights_.size();
    auto [before, after] = Link(cpus[0].machine.triple);
    return {std::move(before), std::move(after), WriteHeader(plan_, interface_)};
  }

 private:
  // Later steps pack their weights as the first did, and so add little but code.
  Word AddCall(const ExportedCall& call, runtime::Compiler& compiler) {
    Words programs;
    for (const ExportedStep& step : call.steps) {
      Words program = AddProgram(call, step, compiler);
      Append(program, programs);
      programs = std::move(program);
      compiler.KeepPanels();
    }
    return Word::Of(programs);
  }

  Words AddProgram(const ExportedCall& call, const ExportedStep& step,
                   const runtime::Compiler& compiler) {
    // What another call changes cannot be prepared ahead, and so is an input to this one.
    std::vector<ir::Parameter> parameters = step.function->parameters();
    const std::vector<bool> updated = runtime::SignatureOf(*step.function).updated;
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
    RefuseExternalLaunches(planned);

    const Words slots = Slots(planned, storage, compiler.machine());
    const auto count = static_cast<int64_t>(slots.size() * sizeof(int64_t) / sizeof(Slot));
    most_slots_ = std::max(most_slots_, count);
    arena_bytes_ = std::max(arena_bytes_, ArenaBytes(planned).most());
    const std::string symbol = fmt::format("entry.{}", planned_.size());
    parts_.variants.back().entries.push_back({symbol, &planned});
    const ir::Symbols symbols = SymbolsOf(planned);
    const auto [formulas, slack_count] = FormulasFor(call, step, planned);
    parts_.formulas.push_back({symbol + ".sizes", symbols, formulas});
    const Shape bounds = ir::BoundsOf(symbols.all());
    return {step.batch,
            Word::OfEntry(symbol),
            count,
            Word::Of(slots),
            std::ssize(symbols.given),
            std::ssize(bounds),
            Word::Of({bounds.begin(), bounds.end()}),
            Word::OfEntry(symbol + ".sizes"),
            std::ssize(formulas),
            slack_count};
  }

  Words Slots(const ir::Function& planned, const Variables& storage,
              const codegen::Machine& machine) {
    const ir::Instruction* prepare = runtime::PrepareOf(planned);
    const ir::Uses uses(planned);
    Words slots;
    std::map<int, std::shared_ptr<runtime::Storage>> by_id;
    for (int64_t i = 0, input = 0; i < std::ssize(storage); ++i) {
      const ir::Value value = planned.parameters()[i].value;
      if (!(by_id[value.id()] = storage[i])) {
        Append(slots, {Slot::kInput, input++});
      } else if (const std::optional<int64_t> offset = state_.OffsetOf(*storage[i])) {
        Append(slots, {Slot::kState, *offset});
      } else {
        const bool is_read = uses.any(value) && (!prepare || uses.only(value) != prepare);
        Append(slots, {Slot::kWeights, is_read ? weights_.Add(storage[i]->contents()) : 0});
      }
    }
    for (int64_t i = 0; i < std::ssize(planned.results()); ++i) Append(slots, {Slot::kOutput, i});
    if (prepare == nullptr) return slots;
    const ir::Function& body = prepare->body();
    RefuseExternalLaunches(body);
    Variables operands;
    for (const ir::Value operand : prepare->operands) operands.push_back(by_id.at(operand.id()));
    for (const int64_t offset : PrepareInto(weights_, body, operands, machine)) {
      Append(slots, {Slot::kWeights, offset});
    }
    return slots;
  }

  // They are computed with the least that any machine here has, and so are the same on all.
  Words Answers(const codegen::Machine& target) const {
    const ExportedStep& step = plan_.predict.steps[0];
    runtime::Compiler compiler({.backend = Backend::kLlvm, .winograd = false, .cache = false},
                               codegen::EmulatedHere(target));
    const std::shared_ptr<const ir::Function> planned = compiler.Plan(*step.function);
    const auto executable =
        runtime::NativeExecutable(runtime::SignatureOf(*planned), compiler.Link(planned));
    Variables variables = step.variables;
    const std::vector<bool>& updated = executable->signature().updated;
    for (size_t i = 0; i < variables.size(); ++i) {
      if (updated[i])
        variables[i] = std::make_shared<runtime::Storage>(variables[i]->contents().Clone());
    }
    const std::unique_ptr<runtime::Runner> runner = runtime::Checked(executable->Bind(variables));
    const auto predict = [&](double nudge) {
      for (size_t i = 0; i < variables.size(); ++i) {
        if (updated[i]) variables[i]->Replace(step.variables[i]->contents().Clone());
      }
      return executable->Call(*runner, SelfTestSample(executable->signature().inputs, nudge));
    };
    const auto results = predict(0), nearby = predict(kNudge);
    const double fraction = SelfTestTolerance(*step.function, plan_.precision);
    Words answers;
    if (absl::IsUnknown(results.status())) return answers;  // A check refuses the sample.
    const std::vector<Array> nudged = AsNumbers(runtime::Checked(nearby.ok() ? nearby : results));
    for (int64_t output = 0; const Array& result : AsNumbers(runtime::Checked(results))) {
      double largest = 1e-3;
      for (const double x : result.ToVector<double>())
        largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
      for (int64_t i = 0, count = std::min(result.size(), kMostAnswers); i < count; ++i) {
        const int64_t position = (i + 1) * result.size() / count - 1;
        const double value = result.At(position), moved = nudged[output].At(position);
        if (std::isnan(value) != std::isnan(moved)) continue;
        const double tolerance = (IsFloat(result.dtype()) ? fraction * largest : 0) +
                                 (value == moved ? 0 : std::abs(value - moved));
        Append(answers, {output, position, std::bit_cast<int64_t>(value),
                         std::bit_cast<int64_t>(tolerance)});
      }
      ++output;
    }
    return answers;
  }

  // Without the arena.
  int64_t LeastWorkspaceBytes() const {
    return kSlack + plan_.threads * standalone::kAlignment + Aligned(most_slots_ * kPointerBytes);
  }

  Word Info() {
    interface_.workspace_bytes = LeastWorkspaceBytes() + Aligned(arena_bytes_);
    interface_.state_bytes = state_.size();
    const std::vector<Interface::Port>&inputs = interface_.predict.inputs,
          &outputs = interface_.predict.outputs;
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

  codegen::Binary Link(const std::string& triple) {
    parts_.runtime =
        triple.starts_with("aarch64") ? standalone::kArmRuntime : standalone::kX86Runtime;
    parts_.data_symbol = "kerf_library";
    parts_.runtime_prefix = "kerf_api";
    parts_.prefix = plan_.prefix;
    // For whoever opens the library without its header. Objects that are linked together have none.
    if (plan_.kind == LibraryPlan::kShared)
      parts_.strings = {{"kerf_prefix", plan_.prefix}, {"kerf_names", plan_.names_json}};
    std::string object = codegen::EmitLibraryObject(parts_);
    if (plan_.kind == LibraryPlan::kObject) return codegen::OpenWeightsSection(std::move(object));
    return plan_.kind == LibraryPlan::kArchive
               ? codegen::MakeArchive(object, parts_.weights_bytes, plan_.prefix + ".o")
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

LibraryFiles BuildLibrary(const LibraryPlan& plan) try {
  return Builder(plan).Build();
} catch (const ir::NumberNeeded& need) {
  throw Error(
      fmt::format("The size {} cannot be free, since {:?} has a {} that needs its number. Give "
                  "that axis a number.",
                  need.symbols.at(0), need.scope, need.op_name));
}

}  // namespace kerf::aot
