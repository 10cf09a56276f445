#include "tests/runtime/oracle.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <random>

#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "passes/dead_code.h"
#include "passes/differentiate.h"
#include "passes/slice_batch.h"
#include "runtime/compiler.h"

namespace kerf::runtime {
namespace {

using Numbers = std::vector<Array>;

constexpr double kTolerance = 1e-4;

double Largest(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

// The error is relative to the largest element. A small tensor may be what is left after larger
// numbers cancel, which shows in how far off the interpreter itself is in f32.
Expected Expect(const Array& exact, const Array& rounded) {
  constexpr double kLeastError = 1e-6, kRoundings = 64;
  const std::vector<double> values = exact.ToVector<double>();
  std::vector<double> errors = rounded.ToVector<double>();
  std::ranges::transform(errors, values, errors.begin(), std::minus());
  const double residue = std::min(kLeastError + kRoundings * Largest(errors), kTolerance);
  return {exact, std::max(kTolerance * Largest(values), residue)};
}

std::string Mismatch(const Array& got, const Expected& want) {
  if (got.shape() != want.values.shape()) return "the shapes differ";
  if (!IsFloat(want.values.dtype())) {
    return got.ToVector<int64_t>() == want.values.ToVector<int64_t>() ? "" : "the integers differ";
  }
  const std::vector<double> actual = got.ToVector<double>();
  const std::vector<double> expected = want.values.ToVector<double>();
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= want.error) continue;
    return fmt::format("element {} is {}, not {}", i, actual[i], expected[i]);
  }
  return "";
}

std::string Mismatch(std::string_view role, const Numbers& got, const std::vector<Expected>& want) {
  if (got.size() != want.size()) return fmt::format("the number of {}s differs", role);
  for (size_t i = 0; i < want.size(); ++i) {
    const std::string cause = Mismatch(got[i], want[i]);
    if (!cause.empty()) return fmt::format("in {} {}, {}", role, i, cause);
  }
  return "";
}

// A pass may drop an update that changes nothing, so the outcome has every parameter as an update.
ir::Outcome Run(const ir::Function& function, Numbers arguments) {
  const ir::Outcome outcome = ir::Interpret(function, arguments);
  for (size_t i = 0; i < outcome.updates.size(); ++i) {
    arguments[function.PositionOf(function.updates()[i].variable)] = outcome.updates[i];
  }
  return {outcome.results, arguments};
}

ir::Outcome Exactly(const ir::Function& function, const Numbers& widened) {
  return Run(*ir::InFloat64(function), widened);
}

std::string Mismatch(const ir::Outcome& got, const ExpectedOutcome& want) {
  const std::string cause = Mismatch("result", got.results, want.results);
  return cause.empty() ? Mismatch("parameter", got.updates, want.parameters) : cause;
}

Compiler CompilerFor(const Setting& setting) {
  const bool is_wide = setting.isa == "avx512";
  setenv("KERF_MAX_ISA", is_wide ? "" : setting.isa.c_str(), /*replace=*/1);
  codegen::Machine machine = codegen::HostMachine(setting.threads);
  unsetenv("KERF_MAX_ISA");
  machine.cache_bytes = setting.cache_bytes;
  if (setting.favours_onednn) machine.costs.library_call_cycles = -1e12;
  if (setting.favours_pairs) {
    FavourPairs(machine);
  }
  if (is_wide) {
    machine.narrow.are_emulated = machine.vector_bytes != 64;
    machine.vector_bytes = 64;
    machine.vector_registers = 32;
    machine.has_masks = true;
  }
  return {{.backend = setting.backend, .cache = false, .disabled_passes = setting.disabled_passes},
          machine};
}

// A program after the passes. The executable is null unless the setting generates code.
struct Compiled {
  std::shared_ptr<const ir::Function> plan;
  std::shared_ptr<const Executable> executable;
};

Compiled CompileFor(const Setting& setting, const ir::Function& function,
                    std::string* planned = nullptr) {
  const Compiler compiler = CompilerFor(setting);
  const auto plan = compiler.Plan(function);
  if (planned != nullptr) *planned = ir::Print(*plan);
  if (!setting.generates_code) return {plan, nullptr};
  Signature signature = SignatureOf(function);
  signature.symbols = SymbolsOf(*plan);
  return {plan, NativeExecutable(signature, compiler.Link(plan))};
}

std::string Mismatch(const Compiled& compiled, const ir::Function& source, const Oracle& oracle) {
  return compiled.executable ? oracle.CheckRun(source, *compiled.executable)
                             : oracle.CheckInterpreted(*compiled.plan);
}

// Each float element becomes change(the element, a number between -1 and 1).
template <typename Change>
Numbers Disturbed(Numbers widened, uint32_t seed, Change change) {
  std::minstd_rand random(seed);
  for (Array& array : widened) {
    if (array.dtype() != DType::kFloat64) continue;
    array = array.Clone();
    for (double& x : array.values<double>())
      x = change(x, std::uniform_real_distribution(-1.0, 1.0)(random));
  }
  return widened;
}

bool BendsGradients(const ir::Function& function) {
  return std::ranges::any_of(function.instructions(), [](const ir::Instruction& op) {
    return AnyWithin(op, [](const ir::Instruction& inner) {
      return inner.op == ir::Op::kStopGradient || inner.op == ir::Op::kCustomGradient;
    });
  });
}

std::unique_ptr<ir::Function> Returning(const ir::Function& function,
                                        const std::vector<ir::Value>& values) {
  ir::Rewriter rewriter(function);
  for (const ir::Instruction& op : function.instructions()) rewriter.Keep(op);
  for (const ir::Value value : values) rewriter.function().AddResult(rewriter[value]);
  return passes::RemoveDeadCode(*rewriter.Release());
}

// Compares the slopes along one random direction, at a point where nothing ties by accident.
std::string CheckSlope(const ir::Function& function, const ir::Instruction& gradient,
                       const Numbers& widened, double step) {
  const auto loss = ir::InFloat64(*Returning(function, {gradient.operands[0]}));
  if (BendsGradients(*loss)) return "";
  const Numbers point = Disturbed(widened, 1, [](double x, double u) { return x + 0.01 * u; });
  const Numbers direction = Disturbed(widened, 2, [](double /*x*/, double u) { return u; });
  const Numbers gradients =
      Exactly(*passes::Differentiate(*Returning(function, gradient.results)), point).results;

  double slope = 0, scale = 1;
  Numbers ahead = point, behind = point;
  for (size_t i = 0; i < gradients.size(); ++i) {
    const size_t x = function.PositionOf(gradient.operands[i + 1]);
    if (x == function.parameters().size()) return "";
    ahead[x] = point[x].Clone();
    behind[x] = point[x].Clone();
    for (int64_t j = 0; j < point[x].size(); ++j) {
      const double along = direction[x].data<double>()[j];
      ahead[x].data<double>()[j] += step * along;
      behind[x].data<double>()[j] -= step * along;
      slope += gradients[i].data<double>()[j] * along;
      scale = std::max(scale, std::abs(slope));
    }
  }
  const auto at = [&](const Numbers& arguments) {
    return ir::Interpret(*loss, arguments).results[0].At(0);
  };
  const double here = at(point);
  const double forward = (at(ahead) - here) / step, backward = (here - at(behind)) / step;
  // A kink within the step makes the two sides differ, and the true slope lies about between them.
  const double allowed = kTolerance * scale + 2 * std::abs(forward - backward);
  if (!(std::abs((forward + backward) / 2 - slope) > allowed)) return "";
  return fmt::format("the gradient's slope is {}, but finite differences give {} and {}", slope,
                     backward, forward);
}

// As where the least of no elements is infinite, and is then multiplied by zero.
bool FailsItsOwnCheck(const RandomProgram& program) try {
  ir::Interpret(*passes::Differentiate(*program.function), program.arguments);
  return false;
} catch (const Error& failure) {
  return std::string_view(failure.what()).ends_with("is no number.");
}

}  // namespace

void FavourPairs(ir::Machine& machine) {
  ir::CostModel& costs = machine.costs;
  machine.has_own_adders = true;
  costs.paired_row_cycles = costs.paired_sum_cycles = costs.paired_weight_cycles = 0;
  costs.loop_cycles = costs.library_product_cycles = 1e3;
}

// The lists' lengths have no common factor.
Setting SettingFor(uint32_t seed) {
  constexpr std::array kBackends = {Backend::kAuto, Backend::kLlvm, Backend::kOneDnn,
                                    Backend::kLlvm};
  constexpr std::array kInstructionSets = {"", "avx2", "avx512", "sse4", ""};
  constexpr std::array kCacheBytes = {1 << 20, 256, 1 << 20, 1 << 10, 64 << 10, 4 << 10, 64};
  constexpr std::array kThreads = {1, 2, 3, 1, 2, 4, 1, 2, 7};
  const auto pick = [&](const auto& list) { return list[seed % list.size()]; };
  return {pick(kBackends),
          pick(kThreads),
          pick(kInstructionSets),
          pick(kCacheBytes),
          {},
          /*favours_onednn=*/seed % 13 < 6,
          /*favours_pairs=*/seed % 17 < 6};
}

std::string ToString(const Setting& setting) {
  constexpr std::array kNames = {"auto", "onednn", "llvm", "reference"};
  return fmt::format("{}, {} threads, {} vectors, {} bytes of cache{}",
                     kNames[static_cast<size_t>(setting.backend)], setting.threads,
                     setting.isa.empty() ? "the host's" : setting.isa, setting.cache_bytes,
                     setting.favours_pairs ? ", pairs" : "");
}

Oracle::Oracle(const RandomProgram& program) : program_(program) {
  for (const Array& argument : program.arguments) {
    widened_.push_back(argument.dtype() == DType::kFloat32 ? argument.AsType(DType::kFloat64)
                                                           : argument);
  }
  const auto differentiated = passes::Differentiate(*program.function);
  const ir::Outcome exact = Exactly(*differentiated, widened_);
  const ir::Outcome rounded = Run(*differentiated, program.arguments);
  std::ranges::transform(exact.results, rounded.results, std::back_inserter(want_.results), Expect);
  std::ranges::transform(exact.updates, rounded.updates, std::back_inserter(want_.parameters),
                         Expect);
}

std::string Oracle::CheckCompiled(const Setting& setting, std::string* planned) const {
  return CheckCompiled(*program_.function, setting, planned);
}

std::string Oracle::CheckCompiled(const ir::Function& function, const Setting& setting,
                                  std::string* planned) const try {
  return Mismatch(CompileFor(setting, function, planned), function, *this);
} catch (const std::exception& error) {
  return error.what();
}

std::string Oracle::CheckRun(const ir::Function& function, const Executable& executable) const try {
  ir::Outcome got;
  Numbers inputs;
  std::vector<std::shared_ptr<Storage>> variables;
  for (size_t i = 0; const ir::Parameter& parameter : function.parameters()) {
    const Array& argument = got.updates.emplace_back(program_.arguments[i++].Clone());
    if (parameter.is_variable) {
      variables.push_back(std::make_shared<Storage>(argument));
    } else {
      inputs.push_back(argument);
    }
  }
  got.results = Checked(executable.Call(*Checked(executable.Bind(variables)), inputs));
  return Mismatch(got, want_);
} catch (const std::exception& error) {
  return error.what();
}

std::string Oracle::CheckInterpreted(const ir::Function& planned) const {
  return Mismatch(Exactly(planned, widened_), want_);
}

std::string Oracle::CheckEachPass(const Setting& setting) const try {
  std::string cause, previous;
  const auto check = [&](std::string_view stage, const ir::Function& function, double /*time*/) {
    // The oracle's own answers are those of the differentiated program.
    const std::string text = ir::Print(function);
    const bool is_new = std::exchange(previous, text) != text;
    if (!is_new || !cause.empty() || stage == "trace" || stage == "differentiate") return;
    const bool is_early = stage == "guard-sizes" || stage.starts_with("recognize");
    cause =
        Mismatch(Exactly(is_early ? *passes::Differentiate(function) : function, widened_), want_);
    if (!cause.empty()) cause = fmt::format("after {}, {}", stage, cause);
  };
  Check(passes::RunPasses(*program_.function, CompilerFor(setting).passes(), check).status());
  return cause;
} catch (const std::exception& error) {
  return error.what();
}

// It seldom pays in programs as small as these, so it is forced.
std::string Oracle::CheckSliced(const Setting& setting) const try {
  const Compiler compiler = CompilerFor(setting);
  const auto end = std::ranges::find(compiler.passes(), "slice-batch", &passes::Pass::name);
  const auto whole =
      Checked(passes::RunPasses(*program_.function, {compiler.passes().begin(), end}));
  for (const int64_t count : {2 + setting.threads % 3, 2}) {
    const auto sliced = passes::SliceBatchInto(*whole, count, setting.threads);
    if (!sliced) continue;
    std::string cause = Mismatch(Exactly(*sliced, widened_), want_);
    if (cause.empty()) cause = CheckCompiled(*sliced, setting, nullptr);
    return cause.empty() ? "" : fmt::format("in {} slices, {}", count, cause);
  }
  return "";
} catch (const std::exception& error) {
  return error.what();
}

std::string Oracle::CheckGradients() const try {
  const auto& ops = program_.function->instructions();
  const auto gradient = std::ranges::find(ops, ir::Op::kGradient, &ir::Instruction::op);
  if (gradient == ops.end() || CheckSlope(*program_.function, *gradient, widened_, 1e-6).empty())
    return "";
  // A sort of thousands of numbers has many kinks within that step.
  return CheckSlope(*program_.function, *gradient, widened_, 1e-9);
} catch (const std::exception& error) {
  return error.what();
}

std::string Oracle::CheckAll(const Setting& setting) const {
  std::string cause = CheckGradients();
  if (!setting.generates_code) return cause.empty() ? CheckCompiled(setting) : cause;
  if (cause.empty()) cause = CheckEachPass(setting);
  if (cause.empty()) cause = CheckCompiled(setting);
  return cause.empty() ? CheckSliced(setting) : cause;
}

bool Oracle::IsWellConditioned() const {
  const auto differentiated = passes::Differentiate(*program_.function);
  for (uint32_t seed = 1; seed <= 8; ++seed) {
    const Numbers nudged =
        Disturbed(widened_, seed, [](double x, double u) { return x * (1 + 0x1p-20 * u); });
    if (!Mismatch(Exactly(*differentiated, nudged), want_).empty()) return false;
  }
  return true;
}

std::string CheckAtEachSize(const FreeProgram& program, const Setting& setting, bool* has_run) try {
  const Compiled compiled = CompileFor(setting, *program.function);
  const std::vector<ir::Condition> conditions = ConditionsOf(*compiled.plan);
  if (has_run != nullptr) *has_run = true;
  for (const auto& [size, instance] : program.instances) {
    for (const ir::Condition& condition : conditions) {
      if (!condition.Holds({{"n", size}}))
        return fmt::format("a pass assumes {} >= 0, which fails at n = {}",
                           ToString(condition.size), size);
    }
    if (size == 0 && FailsItsOwnCheck(instance)) continue;
    const Oracle oracle(instance);
    const std::string cause = Mismatch(compiled, *program.function, oracle);
    // Other sizes have other numbers, on which a jump may fall where rounding moves it.
    const bool is_numerical =
        cause.find(", element ") != std::string::npos || cause.ends_with("the integers differ");
    if (cause.empty() ||
        (is_numerical && !oracle.CheckCompiled(setting).empty() && !oracle.IsWellConditioned()))
      continue;
    return fmt::format("at n = {}, {}", size, cause);
  }
  return "";
} catch (const ir::NumberNeeded&) {
  return "";
} catch (const std::exception& error) {
  return fmt::format("with free sizes, {}", error.what());
}

}  // namespace kerf::runtime
