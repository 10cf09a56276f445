// Two models that Bazel has compiled share one program, and each passes its self-test.
#include "tests/export/narrow.h"
#include "tests/export/portable.h"

static char one[PORTABLE_WORKSPACE_BYTES], other[NARROW_WORKSPACE_BYTES];
static char scratch[PORTABLE_SELF_TEST_BYTES + NARROW_SELF_TEST_BYTES];

int main(void) {
  return portable_init(one, sizeof one, NULL) != KERF_OK ||
         narrow_init(other, sizeof other, NULL) != KERF_OK ||
         portable_self_test(one, scratch) != KERF_OK ||
         narrow_self_test(other, scratch) != KERF_OK ||
         narrow_self_test(one, scratch) != KERF_BAD_WORKSPACE;
}
