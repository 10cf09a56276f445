// A `map` round a random program, once vectorized, gives what a loop over the program gives.
#include <gtest/gtest.h>

#include <cmath>

#include "ir/control_flow.h"
#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "kerf/base/error.h"
#include "passes/dead_code.h"
#include "passes/differentiate.h"
#include "tests/runtime/random_program.h"

namespace kerf::runtime {
namespace {

constexpr int64_t kCount = 3, kMostElements = 2000;

// Each element has the same numbers, rotated by one more place.
Array Rotations(const Array& x) {
  Array all = Array::Uninitialized(ir::Join({kCount}, x.shape()), x.dtype());
  for (int64_t i = 0; i < kCount && x.size() > 0; ++i) {
    std::rotate_copy(x.bytes(), x.bytes() + i % x.size() * ByteSize(x.dtype()),
                     x.bytes() + x.byte_size(), all.Rows(i, i + 1).bytes());
  }
  return all;
}

// The first argument is mapped, and the seed's bits say which others are.
RandomProgram Mapped(const ir::Function& each, std::vector<Array> arguments, uint32_t seed) {
  auto function = std::make_unique<ir::Function>();
  const auto is_mapped = [&](size_t i) { return i == 0 || (seed >> i % 4) % 2 == 0; };
  std::vector<ir::Value> inputs, sequences;
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = arguments[i].AsType(each.parameters()[i].value.dtype());
    if (is_mapped(i)) arguments[i] = Rotations(arguments[i]);
    inputs.push_back(function->AddInput({arguments[i].dtype(), arguments[i].shape()}));
    if (is_mapped(i)) sequences.push_back(inputs.back());
  }
  const auto body = [&](const std::vector<ir::Value>& elements) {
    for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
      if (is_mapped(i)) inputs[i] = elements[next++];
    }
    return ir::Inline(each, *function, inputs);
  };
  for (const ir::Value y : ir::Map(sequences, body)) function->AddResult(y);
  return {std::move(function), std::move(arguments)};
}

TEST(RandomMaps, EqualALoop) {
  int compared = 0;
  for (uint32_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    const auto is_large = [](const ir::Instruction& op) {
      return op.result().type().size() > kMostElements;
    };
    if (program.function->results().empty() || program.arguments[0].size() > kMostElements ||
        std::ranges::any_of(program.function->instructions(), is_large)) {
      continue;
    }
    const auto each = ir::InFloat64(*program.function);
    const RandomProgram mapped = Mapped(*each, program.arguments, seed);
    const auto vectorized = passes::Differentiate(*mapped.function);
    // The interpreter runs a map as a loop. The dead code that tracing it leaves is not to run.
    const RandomProgram loop = Mapped(*passes::Differentiate(*each), program.arguments, seed);
    std::vector<Array> want;
    try {
      want = ir::Interpret(*passes::RemoveDeadCode(*loop.function), loop.arguments).results;
    } catch (const Error&) {  // Some element fails a check.
      EXPECT_THROW(ir::Interpret(*vectorized, mapped.arguments), Error) << seed;
      continue;
    }
    for (size_t i = 0; const Array& got : ir::Interpret(*vectorized, mapped.arguments).results) {
      const auto near = [](double a, double b) {
        return a == b || (std::isnan(a) && std::isnan(b)) ||
               std::abs(a - b) <= 1e-9 * (1 + std::abs(b));
      };
      EXPECT_EQ(got.shape(), want[i].shape());
      EXPECT_TRUE(std::ranges::equal(got.ToVector<double>(), want[i++].ToVector<double>(), near))
          << "Seed " << seed << '\n'
          << ir::Print(*each, {.largest_constant = 8});
    }
    ++compared;
  }
  EXPECT_GT(compared, 200);
}

}  // namespace
}  // namespace kerf::runtime
