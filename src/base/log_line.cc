#include "base/log_line.h"

#include <fmt/format.h>

#include <array>
#include <ctime>

#include "base/log_filter.h"
#include "base/text.h"

namespace culvert::log {
namespace {

constexpr std::string_view kPlainTargetPrefix = "ztunnel::";

void AppendNumber(std::string& out, std::uint64_t number) {
  const fmt::format_int digits(number);
  out.append(digits.data(), digits.size());
}

// Appends the time as 2026-01-02T03:04:05.678901Z. gmtime_r() takes a lock, so its result is cached
// for a second.
void AppendTime(std::string& out, WallTime time) {
  thread_local std::time_t cached_second = -1;
  thread_local std::array<char, sizeof("2026-01-02T03:04:05.")> cached_text{};
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  if (const std::time_t second = whole.time_since_epoch().count(); second != cached_second) {
    std::tm calendar{};
    if (::gmtime_r(&second, &calendar) != nullptr &&
        std::strftime(cached_text.data(), cached_text.size(), "%FT%T.", &calendar) > 0) {
      cached_second = second;
    }
  }
  out.append(cached_text.data(), cached_text.size() - 1);
  const fmt::format_int micros(std::chrono::floor<std::chrono::microseconds>(time - whole).count());
  out.append(6 - micros.size(), '0').append(micros.data(), micros.size()) += 'Z';
}

void AppendQuoted(std::string& out, std::string_view text, Escaping escaping) {
  out += '"';
  AppendEscaped(out, text, escaping);
  out += '"';
}

void AppendValue(std::string& out, const Field& field, Format format) {
  const bool json = format == Format::kJson;
  if (const auto* text = std::get_if<std::string_view>(&field.value)) {
    AppendQuoted(out, *text, json ? Escaping::kJson : Escaping::kQuoted);
  } else if (const auto* number = std::get_if<std::uint64_t>(&field.value)) {
    AppendNumber(out, *number);
  } else if (json) {
    AppendQuoted(out, std::get<Bare>(field.value).text, Escaping::kJson);
  } else {
    AppendEscaped(out, std::get<Bare>(field.value).text, Escaping::kPrintable);
  }
}

void AppendPlain(std::string& out, const Event& event) {
  std::string_view target = event.target;
  if (target.starts_with(kPlainTargetPrefix)) target.remove_prefix(kPlainTargetPrefix.size());
  AppendTime(out, event.time);
  out += '\t';
  out.append(LevelName(event.level)) += '\t';
  out.append(target) += '\t';
  AppendEscaped(out, event.message, Escaping::kPrintable);
  char separator = '\t';
  for (const Field& field : event.fields) {
    out += std::exchange(separator, ' ');
    out.append(field.key) += '=';
    AppendValue(out, field, Format::kPlain);
  }
}

void AppendJson(std::string& out, const Event& event) {
  out.append(R"({"level":")").append(LevelName(event.level)).append(R"(","time":")");
  AppendTime(out, event.time);
  out.append(R"(","scope":")").append(event.target).append(R"(","message":)");
  AppendQuoted(out, event.message, Escaping::kJson);
  for (const Field& field : event.fields) {
    out.append(",\"").append(field.key).append("\":");
    AppendValue(out, field, Format::kJson);
  }
  out += '}';
}

}  // namespace

void AppendLine(std::string& out, Format format, const Event& event) {
  if (format == Format::kJson) {
    AppendJson(out, event);
  } else {
    AppendPlain(out, event);
  }
  out += '\n';
}

}  // namespace culvert::log
