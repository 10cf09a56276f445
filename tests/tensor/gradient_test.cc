// Grad where the path from a tensor to the result crosses a body's edge or an assignment. The
// expected values are derivatives worked by hand.
#include "kerf/tensor/gradient.h"

#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;

Array At() { return Floats({2}, {1, 2}); }

// Stacks `body` of each element of `xs`.
Tensor Map(const std::function<Tensor(X)>& body, X xs) {
  const auto step = [&](const Tensors& carry, const Tensors& x) {
    return Scanned{carry, body(x.leaf())};
  };
  return Scan(step, {}, xs).output.leaf();
}

Tensor Units() { return OneHot(Arange(2), 2); }

TEST(GradInScan, GoesThroughWhatWasComputedOutside) {
  const auto jacobian = [](X x) {
    const Tensor square = x * x;
    return Map([&](X unit) { return Grad(Sum((square + x) * unit), x); }, Units());
  };
  EXPECT_TRUE(Near(Jit(jacobian)(At()), {3, 0, 0, 5}));
  // The sum of its squares is that of (2x + 1)².
  EXPECT_TRUE(Near(Jit([&](X x) { return Grad(Sum(Square(jacobian(x))), x); })(At()), {12, 20}));
}

TEST(GradInScan, GoesBackThroughTheSequence) {
  const auto jacobian = [](X x) {
    return Map([&](X element) { return Grad(element, x); }, x * Flip(x) + x * x * x);
  };
  EXPECT_TRUE(Near(Jit(jacobian)(At()), {5, 1, 2, 13}));
}

TEST(GradInScan, GoesThroughAnOuterGradientAndThroughTwoBodies) {
  const auto hessian = [](X x) {
    const Tensor slopes = Grad(Prod(x * x), x);
    return Map([&](X unit) { return Grad(Sum(slopes * unit), x); }, Units());
  };
  EXPECT_TRUE(Near(Jit(hessian)(At()), {8, 8, 8, 2}));
  const auto nested = [](X x) {
    const auto row = [&](X outer) {
      return Map([&](X inner) { return Grad(outer * inner, x); }, 3 * x);
    };
    return Sum(Map(row, x * x), {0, 1});  // Of 3 (x₀² + x₁²)(x₀ + x₁)
  };
  EXPECT_TRUE(Near(Jit(nested)(At()), {33, 51}));
}

TEST(GradInScan, VariesACarryButRefusesToReachIntoEarlierSteps) {
  const auto descend = [](X x) {
    const auto step = [](const Tensors& w, const Tensors&) {
      return Scanned{w.leaf() - 0.25 * Grad(Sum(Square(w.leaf())), w.leaf())};
    };
    return Scan(step, x, Arange(2)).carry.leaf();
  };
  EXPECT_TRUE(Near(Jit(descend)(At()), {0.25, 0.5}));
  const auto powers = [](bool truncated) {
    return Jit([=](X x) {
      const auto step = [&](const Tensors& carry, const Tensors&) {
        const Tensor next = (truncated ? StopGradient(carry.leaf()) : carry.leaf()) * x;
        return Scanned{next, Grad(Sum(next), x)};
      };
      return Scan(step, Ones({2}), Arange(2)).output.leaf();
    })(At());
  };
  EXPECT_REFUSED(powers(false), "cannot reach back into earlier steps");
  EXPECT_TRUE(Near(powers(true), {1, 1, 1, 2}));
}

TEST(GradInScan, TrainsAVariableWithNoCarryOrOutput) {
  const Variable w("w", At());
  Jit([&] {
    const auto step = [&](const Tensors&, const Tensors&) {
      w.AssignSub(0.25 * Grad(Sum(w * w), w));
      return Scanned{};
    };
    Scan(step, {}, Arange(3));
  })();
  EXPECT_TRUE(Near(w.value(), {0.125, 0.25}));
}

TEST(GradInABackwardFunction, GoesThroughTheForwardTensors) {
  const auto straight_through = [](X x) {
    const Tensor soft = x * x;
    const auto backward = [&](X dy) { return Grad(Sum(soft * dy), x); };
    return Grad(Sum(CustomGradient(Round(soft), {x}, backward)), x);
  };
  EXPECT_TRUE(Near(Jit(straight_through)(At()), {2, 4}));
}

TEST(GradAfterAssignment, CountsEachReadAndNoUpdate) {
  const Variable w("w", At()), b("b", At());
  const Array gradients = Jit([&] {
    const Tensor before = Sum(w * w * b);
    const Tensor tripled = 3 * w;
    b.AssignAdd(w);
    w.Assign(tripled);
    const Tensor after = Sum(w * b);
    return Stack({Grad(before, w), Grad(after, w), Grad(before + after, w), Grad(Sum(tripled), w),
                  Grad(Sum(b), w)});
  })();
  EXPECT_TRUE(Near(gradients, {2, 8, 2, 4, 4, 12, 3, 3, 0, 0}));
}

TEST(GradAfterAssignment, TellsApartVariablesThatWereGivenOneTensor) {
  const Variable w("w", At()), b("b", At());
  const auto gradients = [&](X x) {
    w.Assign(x);
    b.Assign(x);
    const Tensor y = Sum(2 * w + 3 * b);
    return Stack({Grad(y, w), Grad(y, b), Grad(y, x)});
  };
  EXPECT_TRUE(Near(Jit(gradients)(At()), {2, 2, 3, 3, 5, 5}));
}

TEST(Grad, RefusesATensorThatWasMadeForTheCall) {
  const auto later = [](X x) {
    const Tensor y = Sum(x * x);
    return Grad(y, 2 * x);
  };
  const auto earlier = [](X x) {
    const Tensor first = x[0];
    return Grad(Sum(x * x), first);
  };
  EXPECT_REFUSED(Jit(later)(At()), "Grad(y, x)[0]");
  EXPECT_REFUSED(Jit(earlier)(At()), "Grad(y, x)[0]");
}

TEST(Grad, IsZeroForWhatTheResultDoesNotUse) {
  const auto both = [](X x) {
    const Tensor used = x[0], unused = x[1];
    return Stack(Grad(used * used, std::vector{used, unused}));
  };
  EXPECT_TRUE(Near(Jit(both)(At()), {2, 0}));
  EXPECT_TRUE(Near(Jit([](X x, X z) { return Grad(Sum(x), z); })(At(), At()), {0, 0}));
  EXPECT_TRUE(Near(Grad([](X) { return Sum(Ones({2})); })(At()), {0, 0}));
}

}  // namespace
}  // namespace kerf::test
