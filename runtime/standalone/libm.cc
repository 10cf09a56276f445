// Gives WebAssembly modules the functions of libm that generated code may call.
#include "runtime/standalone/libm.h"

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
#define KERF_UNARY(name, function)                                     \
  extern "C" double name(double x) { return kerf::libm::function(x); } \
  extern "C" float name##f(float x) { return static_cast<float>(name(x)); }
#define KERF_BINARY(name, function)                                                 \
  extern "C" double name(double x, double y) { return kerf::libm::function(x, y); } \
  extern "C" float name##f(float x, float y) { return static_cast<float>(name(x, y)); }

KERF_UNARY(exp, Exp)
KERF_UNARY(expm1, Expm1)
KERF_UNARY(log, Log)
KERF_UNARY(log1p, Log1p)
KERF_UNARY(sinh, Sinh)
KERF_UNARY(cosh, Cosh)
KERF_UNARY(tanh, Tanh)
KERF_UNARY(asinh, Asinh)
KERF_UNARY(acosh, Acosh)
KERF_UNARY(atanh, Atanh)
KERF_UNARY(sin, Sin)
KERF_UNARY(cos, Cos)
KERF_UNARY(tan, Tan)
KERF_UNARY(asin, Asin)
KERF_UNARY(acos, Acos)
KERF_UNARY(atan, Atan)
KERF_UNARY(erf, Erf)
KERF_UNARY(erfc, Erfc)
KERF_BINARY(pow, Pow)
KERF_BINARY(atan2, Atan2)
KERF_BINARY(fmod, Fmod)
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
