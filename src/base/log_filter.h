// Which events are logged, in the syntax of RUST_LOG.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/log.h"

namespace culvert::log {

[[nodiscard]] std::string_view LevelName(Level level);
// Returns the level that a clause of `filter` is one typo away from. Such a clause parses as a
// target.
[[nodiscard]] std::optional<std::string_view> MisspeltLevel(std::string_view filter);

class Filter {
 public:
  // Says how to read a clause that is a single word and no level.
  enum class BareWord : char { kTargetAtTrace, kMistake };

  Filter() = default;  // A filter without clauses logs nothing.
  explicit Filter(Level level) : levels_{{"", level}} {}

  // Parses a comma-separated list of `level`, `target=level` or `target:level`, in any case and
  // spacing.
  [[nodiscard]] static Result<Filter> Parse(std::string_view text, BareWord bare_word);

  // Clauses of `other` replace those for the same target.
  void Merge(const Filter& other);

  [[nodiscard]] bool empty() const { return levels_.empty(); }
  // The longest clause that is a prefix of `target` decides.
  [[nodiscard]] Level LevelFor(std::string_view target) const;
  // These return the least and the most verbose result of LevelFor() over all targets.
  [[nodiscard]] Level LeastVerbose() const;
  [[nodiscard]] Level MostVerbose() const;
  // Lists the longest target first and the default level last.
  [[nodiscard]] std::string ToString() const;

 private:
  struct LongestFirst {
    bool operator()(const std::string& a, const std::string& b) const {
      return a.size() != b.size() ? a.size() > b.size() : a < b;
    }
  };

  std::map<std::string, Level, LongestFirst> levels_;  // The default level has the empty target.
};

// These access the process's filter, which starts as "info". Any thread may call them.
void SetFilter(Filter filter);
[[nodiscard]] Filter CurrentFilter();

}  // namespace culvert::log
