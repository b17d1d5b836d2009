#include "cli/json_as_text.h"

#include <gtest/gtest.h>

namespace culvert::cli {
namespace {

TEST(JsonAsText, ShowsTablesLeavesOutWhatIsEmptyAndEscapesControlCharacters) {
  EXPECT_EQ(JsonAsText(R"({"isReady": true, "none": [], "rows": [{"podName": "a\u001b", "n": 1,
                        "error": ""}, {"podName": "b", "tags": ["x", "y"]}], "in": {"k": null,
                        "v": 2}})")
                .value(),
            "is ready: yes\n"
            "\nrows:\n"
            "  POD NAME  N  TAGS\n"
            "  a\\x1b     1  -\n"
            "  b         -  x, y\n"
            "\nin:\n"
            "  v: 2\n");
  EXPECT_FALSE(JsonAsText("<html>"));
}

}  // namespace
}  // namespace culvert::cli
