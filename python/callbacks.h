// Python's side of a running Fit, Evaluate or Predict: callbacks, generators and Ctrl-C.
#pragma once

#include <string>

#include "kerf/data/data.h"
#include "kerf/training/callbacks/callback.h"
#include "python/arrays.h"

namespace kerf::python {

// All that is made here is destroyed with the GIL.

// One of Kerf's own callbacks, from a JSON object of its options.
Ref<Callback> BuiltInCallback(const std::string& name, const std::string& json);

// Each item is one of those, or a dict from the names of hooks to functions.
Callbacks CallbacksFrom(const nb::list& described);

// Runs Python's signal handlers between batches, and passes on what they raise.
Ref<Callback> SignalCheck();
// From now on, does the same during every compile.
void CheckSignalsInCompiles();

// `source` is None, a tuple (x, y, sample_weight), or a function that gives such a tuple for each
// batch and None after a pass.
Data DataFrom(nb::handle source, Loan& loan);
Samples SamplesFrom(nb::handle tuple, Loan& loan);

}  // namespace kerf::python
