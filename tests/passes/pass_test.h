// IR in, IR out.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "ir/text.h"

namespace kerf::passes {

// Both texts are parsed and printed again, so their spacing and the names of values are free.
template <typename Pass>
void ExpectRewrite(Pass pass, std::string_view before, std::string_view after) {
  const auto given = ir::Parse(before);
  const auto wanted = ir::Parse(after);
  ASSERT_TRUE(given.ok()) << given.status();
  ASSERT_TRUE(wanted.ok()) << wanted.status();
  EXPECT_EQ(ir::Print(*pass(**given)), ir::Print(**wanted));
}

template <typename Pass>
void ExpectUnchanged(Pass pass, std::string_view text) {
  ExpectRewrite(pass, text, text);
}

}  // namespace kerf::passes
