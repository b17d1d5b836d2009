// Environment variables, read with their types. Faults gather, so that one run names them all.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/time.h"
#include "config/values.h"

namespace culvert::config {

inline constexpr std::string_view kMachineEnvironmentPath = "/etc/culvert/culvert.env";

// A name becomes known by being read, so read each one whatever the other settings say.
// Each Read leaves `into` alone if the variable is unset or bad.
class Environment {
 public:
  using Variables = std::map<std::string, std::string, std::less<>>;

  explicit Environment(Variables variables) : variables_(std::move(variables)) {}
  // Takes the process's variables and, over them, those of the file that CULVERT_ENV_FILE names.
  // Each bad line is a fault, and the good ones count all the same.
  [[nodiscard]] static Environment OfProcess();
  // This is for the commands that an operator runs beside the proxy. Without CULVERT_ENV_FILE it
  // reads the machine's file, if there is one, for what the process's variables leave unset.
  [[nodiscard]] static Environment OfMachine();
  // Both of the above are this. An empty `machine_path` names no file.
  [[nodiscard]] static Environment WithFile(Variables variables, std::string_view machine_path);

  // Returns the path of the file that was to be read, or nothing.
  [[nodiscard]] const std::string& file() const { return file_; }
  // Returns whether the file is there but could not be read, so that its settings are unknown.
  [[nodiscard]] bool file_unreadable() const { return file_unreadable_; }

  // Returns the value unchanged, for documents, whose indentation matters.
  [[nodiscard]] std::optional<std::string_view> Raw(std::string_view name);
  // Returns the value without a byte-order mark or white space around it.
  [[nodiscard]] std::optional<std::string_view> Text(std::string_view name);
  // Treats an empty value as unset.
  [[nodiscard]] std::optional<std::string_view> NonEmpty(std::string_view name);
  // Returns the trimmed values of the variables with `prefix`, keyed by the rest of their names.
  [[nodiscard]] std::map<std::string, std::string> WithPrefix(std::string_view prefix) const;

  // `parser` maps the text to a Result.
  template <typename Parser>
  [[nodiscard]] auto Parse(std::string_view name, const Parser& parser) {
    std::optional<typename std::invoke_result_t<Parser, std::string_view>::value_type> value;
    if (const std::optional<std::string_view> text = Text(name)) {
      if (auto parsed = parser(*text)) {
        value = std::move(*parsed);
      } else {
        Reject(name, parsed.error().message);
      }
    }
    return value;
  }

  void Read(std::string_view name, std::string& into);
  void Read(std::string_view name, bool& into);
  void Read(std::string_view name, Duration& into, Duration min = std::chrono::milliseconds(1),
            Duration max = Duration::max());
  template <std::integral Number>
  void ReadNumber(std::string_view name, Number& into, std::uint64_t min,
                  std::uint64_t max = std::numeric_limits<Number>::max()) {
    const auto number = Parse(name, [&](auto text) { return ParseNumber(text, min, max); });
    if (number) into = static_cast<Number>(*number);
  }
  // Returns the index of the value among `choices`.
  [[nodiscard]] std::optional<std::size_t> Choice(std::string_view name,
                                                  std::initializer_list<std::string_view> choices);

  // Records a fault, with the variable's line, name and value. Never use it for a secret.
  void Reject(std::string_view name, std::string_view reason);
  // Returns "path: line N: " for a variable of the file, and otherwise nothing.
  [[nodiscard]] std::string Place(std::string_view name) const;
  // Call this last. Protection would be off, unseen, if the file misspelt one of `names` or gave it
  // two values, so for them either is a fault.
  void RejectSlipsIn(std::initializer_list<std::string_view> names);
  void AddFault(std::string fault) { faults_.push_back(std::move(fault)); }
  void AddWarning(std::string warning) { warnings_.push_back(std::move(warning)); }

  [[nodiscard]] const std::vector<std::string>& faults() const { return faults_; }
  // The warnings include one for each unknown variable that looks like a typo for a known one.
  [[nodiscard]] std::vector<std::string> Warnings() const;

 private:
  struct Repetition {
    std::string name;
    std::string message;
  };

  void LoadFile(bool named);
  // Returns each unknown variable that looks like a typo, with the known one that is nearest.
  [[nodiscard]] std::map<std::string, std::string> Typos() const;

  Variables variables_;
  std::string file_;
  bool file_unreadable_ = false;
  std::map<std::string, std::size_t, std::less<>> lines_;
  std::vector<Repetition> repetitions_;
  std::set<std::string, std::less<>> known_;
  std::vector<std::string> faults_;
  std::vector<std::string> warnings_;
};

}  // namespace culvert::config
