// Every function that is passed here takes and gives flat lists of tensors. keras_kerf keeps the
// structures round them.
#include "kerf/tensor/transforms.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/front_end.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/stream.h"
#include "python/arrays.h"
#include "python/options.h"
#include "python/tensors.h"
#include "python/turns.h"

namespace kerf::python {
namespace {

using List = std::vector<Tensor>;

// A function's programs.
class Programs : JitCache {
 public:
  explicit Programs(const std::string& json)
      : JitCache(Read<RuntimeOptions>(Config::FromJson(json))) {}

  // It takes NumPy's arrays or tensors, and gives arrays.
  nb::object Call(nb::handle function, const nb::list& given) const {
    Loan loan;
    List inputs;
    for (const nb::handle x : given)
      inputs.push_back(nb::isinstance<Tensor>(x) ? nb::cast<Tensor>(x) : loan.Borrow(x).leaf());
    return ToPython([&] {
      const LoneTurn turn;
      return Run(inputs, {}, TracedAsProgramBy(function));
    }());
  }
};

std::function<Tensors()> OnNothing(nb::handle function) {
  return [traced = TracedBy(function)] { return traced({}); };
}

// The step takes the carries and then the elements, and gives the carries and then its outputs.
List ScanFlat(nb::handle step, const List& initial, const List& xs, bool reverse) {
  const auto split = [&](const Tensors& carry, const Tensors& x) {
    const List made = TracedBy(step)({carry, x}).Flatten();
    const auto outputs = made.begin() + std::ssize(initial);
    return Scanned{List(made.begin(), outputs), List(outputs, made.end())};
  };
  const auto [carry, output] = Scan(split, initial, xs, reverse);
  return Tensors{carry, output}.Flatten();
}

// All of these are for use in a trace.
void BindControlFlow(nb::module_& module) {
  module.def("scan", ScanFlat);
  module.def("cond", [](const Tensor& condition, nb::handle if_true, nb::handle if_false) {
    return tensor::Cond(condition, OnNothing(if_true), OnNothing(if_false)).Flatten();
  });
  module.def(
      "while_loop",
      [](nb::handle condition, nb::handle body, const List& initial, std::optional<int64_t> most) {
        const auto holds = [&](const Tensors& state) { return TracedBy(condition)(state).leaf(); };
        return tensor::While(holds, TracedBy(body), initial, most).Flatten();
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("vmap", [](nb::handle function, const List& xs) {
    return tensor::Vmap(TracedBy(function), xs, {}).Flatten();
  });
}

// And so are these.
void BindGradients(nb::module_& module) {
  module.def("grad", [](const Tensor& y, const std::vector<Variable>& weights) {
    return Grad(y, weights);
  });
  module.def("vjp", [](nb::handle function, const List& xs, const List& cotangents) {
    return tensor::Vjp(TracedBy(function), xs, cotangents).at(1).Flatten();
  });
  module.def("jvp", [](nb::handle function, const List& xs, const List& tangents) {
    return tensor::Jvp(TracedBy(function), xs, tangents).at(1).Flatten();
  });
  module.def("custom_gradient", [](const List& ys, const List& xs, nb::handle backward) {
    return CustomGradients(ys, xs, TracedBy(backward)).Flatten();
  });
}

void BindStreams(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<>())
      .def("run", [](const Stream& self,
                     nb::handle work) { return self.Run([&] { return CallPython(work); }); })
      .def("reset", &Stream::Reset);
}

}  // namespace

void BindTransforms(nb::module_& module) {
  nb::class_<Programs>(module, "Programs")
      .def(nb::init<const std::string&>())
      .def("call", &Programs::Call);
  module.def("is_tracing", front_end::IsTracing);
  module.def("as_one_op", [](nb::handle formula) {
    const LoneTurn turn;
    return front_end::AsOneOp(OnNothing(formula)).Flatten();
  });
  module.def("outside_trace",
             [](nb::handle work) { front_end::OutsideTrace([&] { CallPython(work); }); });
  module.def("rehearse", [](nb::handle work) { front_end::Rehearse([&] { CallPython(work); }); });
  BindControlFlow(module);
  BindGradients(module);
  BindStreams(module);
}

}  // namespace kerf::python
