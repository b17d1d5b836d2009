#include "config/environment.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/spelling.h"
#include "base/text.h"
#include "config/environment_file.h"

namespace culvert::config {
namespace {

// A document in a variable can run to pages.
constexpr std::size_t kMaxQuotedBytes = 200;

std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

bool LooksLikeTypo(std::string_view name, const Spelling& nearest) {
  constexpr std::size_t kShortName = 8;
  if (name.starts_with("KUBERNETES_")) return false;  // Every pod is given these.
  if (nearest.edits <= (name.size() <= kShortName ? 1U : 2U)) return true;
  // Only we use this prefix, except that Kubernetes sets variables for a Service with our name.
  return name.starts_with("CULVERT_") && !name.contains("_PORT") && !name.contains("_SERVICE_");
}

Environment::Variables ProcessVariables() {
  Environment::Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view value = *entry;
    const std::string_view name = TakeUntil(value, '=');
    variables.emplace(name, value);
  }
  return variables;
}

std::string DescribeTypo(std::string_view typed, std::string_view meant) {
  return fmt::format("unknown variable {}; did you mean {}?", typed, meant);
}

}  // namespace

Environment Environment::OfProcess() { return WithFile(ProcessVariables(), ""); }

Environment Environment::OfMachine() {
  return WithFile(ProcessVariables(), kMachineEnvironmentPath);
}

Environment Environment::WithFile(Variables variables, std::string_view machine_path) {
  Environment env(std::move(variables));
  const std::optional<std::string_view> named = env.Text("CULVERT_ENV_FILE");
  env.file_ = named.value_or(machine_path);
  if (!env.file_.empty()) env.LoadFile(named.has_value());
  return env;
}

void Environment::LoadFile(bool named) {
  const Result<EnvironmentFile> file = ReadEnvironmentFile(file_);
  if (!file) {
    if (!named && file.error().code == ENOENT) return file_.clear();
    file_unreadable_ = file.error().code != ENOENT;
    return AddFault(file.error().message);
  }
  for (const std::string& error : file->errors) AddFault(fmt::format("{}: {}", file_, error));
  for (const auto& [name, value, line] : file->assignments) {
    const auto earlier = lines_.find(name);
    if (earlier == lines_.end()) {
      if (!named && variables_.contains(name)) continue;
    } else if (variables_.at(name) != value) {
      repetitions_.push_back({name, fmt::format("{}: line {}: {} has another value on line {}",
                                                file_, line, name, earlier->second)});
    }
    variables_[name] = value;
    lines_[name] = line;
  }
}

std::optional<std::string_view> Environment::Raw(std::string_view name) {
  known_.emplace(name);
  const auto it = variables_.find(name);
  if (it == variables_.end()) return std::nullopt;
  return it->second;
}

std::optional<std::string_view> Environment::Text(std::string_view name) {
  const std::optional<std::string_view> raw = Raw(name);
  if (!raw) return std::nullopt;
  return Trim(WithoutByteOrderMark(*raw));
}

std::optional<std::string_view> Environment::NonEmpty(std::string_view name) {
  const std::optional<std::string_view> text = Text(name);
  return text && !text->empty() ? text : std::nullopt;
}

std::map<std::string, std::string> Environment::WithPrefix(std::string_view prefix) const {
  std::map<std::string, std::string> found;
  for (const auto& [name, value] : variables_) {
    if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), Trim(value));
  }
  return found;
}

void Environment::Read(std::string_view name, std::string& into) {
  if (const std::optional<std::string_view> text = Text(name)) into = *text;
}

void Environment::Read(std::string_view name, bool& into) {
  into = Parse(name, ParseBool).value_or(into);
}

void Environment::Read(std::string_view name, Duration& into, Duration min, Duration max) {
  const std::optional<Duration> value = Parse(name, ParseDuration);
  if (!value) return;
  if (*value < min) {
    Reject(name, fmt::format("expected at least {}", floor<std::chrono::milliseconds>(min)));
  } else if (*value > max) {
    Reject(name, fmt::format("expected at most {}", floor<std::chrono::seconds>(max)));
  } else {
    into = *value;
  }
}

std::optional<std::size_t> Environment::Choice(std::string_view name,
                                               std::initializer_list<std::string_view> choices) {
  return Parse(name, [choices](std::string_view text) { return ParseChoice(text, choices); });
}

void Environment::Reject(std::string_view name, std::string_view reason) {
  const std::optional<std::string_view> value = Raw(name);
  if (!value) return AddFault(fmt::format("{} is not set: {}", name, reason));
  AddFault(fmt::format("{}{}=\"{}{}\": {}", Place(name), name, value->substr(0, kMaxQuotedBytes),
                       value->size() > kMaxQuotedBytes ? "..." : "", reason));
}

std::string Environment::Place(std::string_view name) const {
  const auto line = lines_.find(name);
  return line == lines_.end() ? "" : fmt::format("{}: line {}: ", file_, line->second);
}

void Environment::RejectSlipsIn(std::initializer_list<std::string_view> names) {
  const auto guarded = [names](std::string_view name) {
    return std::ranges::find(names, name) != names.end();
  };
  for (const auto& [typed, meant] : Typos()) {
    if (!lines_.contains(typed) || !guarded(meant)) continue;
    AddFault(Place(typed) + DescribeTypo(typed, meant));
    known_.insert(typed);
  }
  for (const Repetition& repetition : repetitions_) {
    if (guarded(repetition.name)) AddFault(repetition.message + "; remove one");
  }
  std::erase_if(repetitions_, [&](const Repetition& it) { return guarded(it.name); });
}

std::map<std::string, std::string> Environment::Typos() const {
  std::map<std::string, std::string> typos;
  const std::vector<std::string_view> known(known_.begin(), known_.end());
  for (const auto& [name, value] : variables_) {
    if (known_.contains(name)) continue;
    const std::optional<Spelling> nearest = NearestSpelling(name, known);
    if (!nearest || !LooksLikeTypo(name, *nearest)) continue;
    // systemd may pass on a name of the file in the case that it was typed in.
    if (nearest->edits > 0 || !lines_.contains(nearest->text)) typos.emplace(name, nearest->text);
  }
  return typos;
}

std::vector<std::string> Environment::Warnings() const {
  std::vector<std::string> warnings = warnings_;
  for (const auto& [typed, meant] : Typos()) {
    warnings.push_back(Place(typed) + DescribeTypo(typed, meant));
  }
  for (const Repetition& repetition : repetitions_) {
    warnings.push_back(repetition.message + ", which no longer counts");
  }
  return warnings;
}

}  // namespace culvert::config
