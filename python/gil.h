// Giving up the GIL and taking it back, in ways that are safe while Python ends.
//
// Python ends a daemon thread as soon as it next wants the GIL, by unwinding its stack. That would
// run destructors without the GIL, and abort at the first noexcept. Here it sleeps for good
// instead.
#pragma once

#include <nanobind/nanobind.h>

namespace kerf::python {

namespace nb = nanobind;

// Has the process wait, before it destroys its static objects, until no thread is working in Kerf.
void WaitForThreadsAtExit();

// Releases the GIL for as long as it lives.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();
};

// Holds the GIL for as long as it lives, on a thread that holds it already or is in a WithoutGil.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

 private:
  const bool was_released_;
};

// In a WithoutGil, runs Python's signal handlers if it has not lately. Throws python_error.
void CheckSignals();

[[noreturn]] void SleepForGood();

// For each function of Python's C interface that may run Python code or release the GIL.
template <typename Function>
auto Guarded(Function function) {
  struct Guard {
    ~Guard() {
      if (!has_returned) SleepForGood();
    }
    bool has_returned = false;
  } guard;
  const auto result = function();
  guard.has_returned = true;
  return result;
}

// The same for one that returns a new reference, or null with an error, which is thrown.
template <typename Function>
nb::object Checked(Function function) {
  PyObject* const result = Guarded(function);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

template <typename... Arguments>
nb::object CallPython(nb::handle callable, const Arguments&... arguments) {
  const nb::tuple tuple = nb::make_tuple(arguments...);
  return Checked([&] { return PyObject_CallObject(callable.ptr(), tuple.ptr()); });
}

}  // namespace kerf::python
