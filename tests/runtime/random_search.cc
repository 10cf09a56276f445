// What ./dev random runs: random_search check|interpret|run|print FIRST COUNT.
//
// `check` prints a line for each seed. A seed that fails, or crashes, is followed by its program,
// shrunk. `interpret` does the same with no code generated, and `run` checks only what one
// compilation computes. `print` gives the fuzzer the programs at each stage, each ending in a zero
// byte.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "ir/text.h"
#include "runtime/compiler.h"
#include "tests/runtime/oracle.h"
#include "tests/runtime/shrink.h"

namespace kerf::runtime {
namespace {

enum Verdict : uint8_t { kMatches, kIllConditioned, kFails };

// The first mismatch, with fixed sizes and then with a free one.
std::string Mismatch(const RandomProgram& program, const Oracle& oracle, uint32_t seed,
                     std::string_view mode, bool explains) {
  Setting setting = SettingFor(seed);
  setting.generates_code = mode != "interpret";
  const auto check_free = [&](bool* has_run) -> std::string {
    const auto free = WithFreeSizes(program, seed);
    if (!free) return "";
    if (explains)
      fmt::print("{}", ir::Print(*free->function, {.names = false, .largest_constant = 16}));
    std::fflush(stdout);
    return CheckAtEachSize(*free, setting, has_run);
  };
  if (mode != "run") {
    const std::string cause = oracle.CheckAll(setting);
    return cause.empty() ? check_free(nullptr) : cause;
  }
  // The divisor is one that no list of settings shares.
  bool has_run = false;
  const std::string cause = seed % 19 < 9 ? check_free(&has_run) : "";
  return has_run || !cause.empty() ? cause : oracle.CheckCompiled(setting);
}

// In a process of its own, so that a crash or a hang is a failure like any other.
Verdict Judge(const RandomProgram& program, uint32_t seed, std::string_view mode, bool explains) {
  std::fflush(stdout);
  if (const pid_t child = fork()) {
    int status = 0;
    waitpid(child, &status, 0);
    if (explains && WIFSIGNALED(status)) fmt::println("  signal {}", WTERMSIG(status));
    return WIFEXITED(status) && WEXITSTATUS(status) < kFails
               ? static_cast<Verdict>(WEXITSTATUS(status))
               : kFails;
  }
  alarm(300);
  const Oracle oracle(program);
  const std::string cause = Mismatch(program, oracle, seed, mode, explains);
  if (cause.empty()) std::_Exit(kMatches);
  const bool is_numerical = cause.find(", element ") != std::string::npos;
  if (is_numerical && IsSeedOfNetwork(seed) && !oracle.IsWellConditioned())
    std::_Exit(kIllConditioned);
  if (explains) fmt::println("  {}", cause);
  std::fflush(stdout);
  std::_Exit(kFails);
}

bool Passes(uint32_t seed, std::string_view mode) {
  RandomProgram program = GenerateForSeed(seed);
  const Verdict verdict = Judge(program, seed, mode, /*explains=*/false);
  if (verdict != kFails) {
    fmt::println("{} {}", verdict == kMatches ? "matches" : "ill-conditioned", seed);
    return true;
  }
  fmt::println("fails {} on {}", seed, ToString(SettingFor(seed)));
  const auto fails = [&](const RandomProgram& smaller) {
    return Judge(smaller, seed, mode, /*explains=*/false) == kFails;
  };
  const RandomProgram shrunk = Shrink(std::move(program), fails);
  Judge(shrunk, seed, mode, /*explains=*/true);
  fmt::print("{}", ir::Print(*shrunk.function, {.names = false, .largest_constant = 16}));
  return false;
}

void PrintStages(uint32_t seed) {
  std::string previous;
  const auto print = [&](std::string_view /*stage*/, const ir::Function& function,
                         double /*time*/) {
    const std::string text = ir::Print(function);
    if (std::exchange(previous, text) != text) fmt::print("{}{}", text, '\0');
  };
  Check(
      passes::RunPasses(*GenerateProgram(seed).function, Compiler({Backend::kLlvm}).passes(), print)
          .status());
}

}  // namespace
}  // namespace kerf::runtime

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const auto first = static_cast<uint32_t>(std::stoul(argv[2]));
  for (uint32_t seed = first; seed < first + std::stoul(argv[3]); ++seed) {
    if (argv[1] == std::string_view("print")) {
      kerf::runtime::PrintStages(seed);
    } else if (!kerf::runtime::Passes(seed, argv[1])) {
      return 1;
    }
  }
  return 0;
}
