#include "identity/expiry.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/log.h"
#include "base/time_text.h"

namespace culvert::identity {
namespace {

using std::chrono::seconds;

constexpr int kLeafNoticeDivisor = 4;
constexpr int kCaNoticeDivisor = 10;
constexpr seconds kShortestSilence = std::chrono::minutes(1);
constexpr seconds kLongestSilence = std::chrono::days(1);

// Two dates of a certificate may be further apart than nanoseconds can count.
seconds Between(WallTime from, WallTime to) { return floor<seconds>(to) - floor<seconds>(from); }

std::string SpanText(seconds span) {
  using namespace std::chrono_literals;
  if (span >= 48h) return fmt::format("{} days", span / 24h);
  if (span >= 2h) return fmt::format("{} hours", span / 1h);
  if (span >= 2min) return fmt::format("{} minutes", span / 1min);
  return fmt::format("{} s", span.count());
}

}  // namespace

std::string_view KindName(CertificateKind kind) {
  constexpr std::array<std::string_view, 3> kKindNames = {"leaf", "intermediate", "root"};
  return kKindNames.at(std::to_underlying(kind));
}

seconds Validity::lifetime() const { return Between(not_before, not_after); }

std::optional<std::string> ExpiryNotice(const Validity& validity, WallTime now) {
  const bool is_leaf = validity.kind == CertificateKind::kLeaf;
  const seconds left = Between(now, validity.not_after);
  if (left > validity.lifetime() / (is_leaf ? kLeafNoticeDivisor : kCaNoticeDivisor)) {
    return std::nullopt;
  }
  const std::string subject =
      is_leaf ? "the certificate of " + validity.name
              : fmt::format("the {} \"{}\"", KindName(validity.kind), validity.name);
  const std::string date = TimeText(validity.not_after);
  if (now >= validity.not_after) return fmt::format("{} expired at {}", subject, date);
  return fmt::format("{} expires in {}, at {}", subject, SpanText(left), date);
}

void ExpiryLog::Announce(std::span<const Validity> path, WallTime now) {
  for (const Validity& each : path) {
    if (!IsDue(each, now)) continue;
    log::At(now >= each.not_after ? log::Level::kError : log::Level::kWarn, log::kIdentity, "{}",
            *ExpiryNotice(each, now));
  }
}

bool ExpiryLog::IsDue(const Validity& validity, WallTime now) {
  if (!ExpiryNotice(validity, now)) return false;
  std::erase_if(silent_until_, [now](const auto& entry) { return entry.second <= now; });
  const seconds silence =
      std::clamp(Between(now, validity.not_after) / 2, kShortestSilence, kLongestSilence);
  const WallTime until = now >= validity.not_after ? now + kLongestSilence
                                                   : std::min(now + silence, validity.not_after);
  return silent_until_.try_emplace({validity.name, validity.not_after}, until).second;
}

}  // namespace culvert::identity
