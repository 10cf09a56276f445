// The class Program of kerf._core: what is exported and looked into, whichever front end made it.
#pragma once

#include "kerf/tensor/program.h"
#include "python/turns.h"

namespace kerf::python {

struct ProgramHandle {
  Program program;
  Users* users;     // Of the model that it is made from.
  nb::object kept;  // What `program` and `users` point into.
};

void BindPrograms(nb::module_& module);

}  // namespace kerf::python
