#include "dns/wire.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/cursor.h"
#include "base/text.h"

namespace culvert::dns {
namespace {

constexpr std::size_t kMaxNameBytes = 255;
constexpr std::uint8_t kMaxLabelLength = 63;
constexpr std::uint8_t kPointerBits = 0xc0;
constexpr std::size_t kTypeAndClassBytes = 4;
constexpr std::size_t kTtlAndLengthBytes = 6;
constexpr std::size_t kLengthPrefixBytes = 2;
constexpr std::size_t kFlagsAt = 2;
constexpr std::size_t kRecordCountsAt = 6;
constexpr std::uint8_t kTruncatedBit = 0x02;

void PutU16(Message& message, std::size_t at, std::size_t value) {
  message[at] = static_cast<std::uint8_t>(value >> 8U);
  message[at + 1] = static_cast<std::uint8_t>(value);
}

bool SkipName(Cursor& cursor, bool may_point) {
  for (std::size_t size = 0; size < kMaxNameBytes;) {
    const std::optional<std::uint8_t> length = cursor.TakeU8();
    if (!length) return false;
    if (*length == 0) return true;
    if (*length >= kPointerBits) return may_point && cursor.TakeU8().has_value();
    if (*length > kMaxLabelLength || !cursor.Take(*length)) return false;
    size += 1U + *length;
  }
  return false;
}

std::size_t QuestionEnd(Bytes message, const Header& header) {
  Cursor cursor(message.subspan(kHeaderBytes));
  const bool sound = header.questions == 1 && SkipName(cursor, /*may_point=*/false) &&
                     cursor.Take(kTypeAndClassBytes).has_value();
  return sound ? message.size() - cursor.rest().size() : kHeaderBytes;
}

std::optional<Record> ReadRecord(Bytes message, std::size_t begin, Section section) {
  Cursor cursor(message.subspan(begin));
  if (!SkipName(cursor, /*may_point=*/true)) return std::nullopt;
  const std::optional<std::uint16_t> type = cursor.TakeU16();
  const std::optional<std::uint16_t> klass = cursor.TakeU16();
  const std::optional<std::uint32_t> ttl = cursor.TakeU32();
  const std::optional<std::uint16_t> length = cursor.TakeU16();
  if (!type || !klass || !ttl || !length || !cursor.Take(*length)) return std::nullopt;
  const std::size_t end = message.size() - cursor.rest().size();
  return Record{section, *type, *klass, *ttl, begin, end - *length, end};
}

// Returns the OPT record, if it can be moved to stand right after the question within `limit`.
Message MovableOpt(const Message& message, const Outline& outline, std::size_t limit) {
  const auto opt = std::ranges::find(outline.records, kTypeOpt, &Record::type);
  if (opt == outline.records.end() || message[opt->begin] != 0) return {};
  const Bytes bytes = Bytes(message).subspan(opt->begin, opt->end - opt->begin);
  if (outline.question_end + bytes.size() > limit) return {};
  return {bytes.begin(), bytes.end()};
}

}  // namespace

std::optional<Header> ReadHeader(Bytes message) {
  if (message.size() < kHeaderBytes) return std::nullopt;
  Cursor cursor(message);
  const auto next = [&cursor] { return cursor.TakeU16().value_or(0); };
  return Header{next(), next(), next(), next(), next(), next()};
}

std::optional<Outline> ReadOutline(Bytes message) {
  const std::optional<Header> header = ReadHeader(message);
  if (!header) return std::nullopt;
  Outline outline{.header = *header, .question_end = QuestionEnd(message, *header)};
  if (outline.question_end == kHeaderBytes) return outline;
  std::size_t at = outline.question_end;
  for (const auto& [section, count] : {std::pair(Section::kAnswer, header->answers),
                                       std::pair(Section::kAuthority, header->authorities),
                                       std::pair(Section::kAdditional, header->additionals)}) {
    for (unsigned i = 0; i < count; ++i) {
      const std::optional<Record> record = ReadRecord(message, at, section);
      if (!record) return outline;
      outline.records.push_back(*record);
      at = record->end;
    }
  }
  outline.whole = true;
  return outline;
}

bool RespondsTo(Bytes response, Bytes query) {
  const std::optional<Header> got = ReadHeader(response);
  const std::optional<Header> sent = ReadHeader(query);
  if (!got || !sent || !got->is_response() || got->id != sent->id ||
      got->opcode() != sent->opcode()) {
    return false;
  }
  // The response to an UPDATE, for one, need not repeat anything (RFC 2136, 3.8).
  if (sent->opcode() != 0) return true;
  // A server without EDNS says so in a bare header, and clients rely on hearing it (RFC 6891, 7).
  // Others refuse or fail that way. What says anything about a name must repeat the question.
  if (response.size() == kHeaderBytes) return !got->conclusive();
  const std::size_t end = QuestionEnd(query, *sent);
  if (QuestionEnd(response, *got) != end) return false;
  const std::size_t type_at = end - kTypeAndClassBytes;
  const auto name = [type_at](Bytes message) {
    return ToLower(AsText(message.first(type_at).subspan(kHeaderBytes)));
  };
  return name(response) == name(query) && std::ranges::equal(response.first(end).subspan(type_at),
                                                             query.first(end).subspan(type_at));
}

void SetId(Message& message, std::uint16_t id) { PutU16(message, 0, id); }

void Age(Message& message, std::uint32_t seconds) {
  const Outline outline = ReadOutline(message).value_or(Outline());
  for (const Record& record : outline.records) {
    if (record.type == kTypeOpt) continue;  // An OPT record keeps flags in its TTL.
    const std::uint32_t ttl = record.ttl - std::min(record.ttl, seconds);
    const std::size_t at = record.data_begin - kTtlAndLengthBytes;
    PutU16(message, at, ttl >> 16U);
    PutU16(message, at + 2, ttl);
  }
}

// Names point only backwards, so the records that are left still read the same.
void Truncate(Message& message, std::size_t limit) {
  if (message.size() <= limit) return;
  const Outline outline = ReadOutline(message).value_or(Outline());
  const Message opt = MovableOpt(message, outline, limit);
  std::array<std::size_t, 3> kept = {0, 0, opt.empty() ? 0U : 1U};
  std::size_t end = outline.question_end;
  for (const Record& record : outline.records) {
    if (record.type == kTypeOpt || record.end + opt.size() > limit) break;
    ++kept[static_cast<std::size_t>(record.section)];
    end = record.end;
  }
  message.resize(end);
  message.insert(message.end(), opt.begin(), opt.end());
  message[kFlagsAt] |= kTruncatedBit;
  for (std::size_t i = 0; i < kept.size(); ++i) PutU16(message, kRecordCountsAt + (2 * i), kept[i]);
}

Message Framed(Bytes message) {
  Message frame(kLengthPrefixBytes + message.size());
  PutU16(frame, 0, message.size());
  std::ranges::copy(message, frame.begin() + kLengthPrefixBytes);
  return frame;
}

std::optional<Message> TakeFrame(Message& stream) {
  Cursor cursor(stream);
  const std::optional<std::uint16_t> length = cursor.TakeU16();
  const std::optional<Bytes> frame = length ? cursor.Take(*length) : std::nullopt;
  if (!frame) return std::nullopt;
  Message message(frame->begin(), frame->end());
  stream = Message(cursor.rest().begin(), cursor.rest().end());
  return message;
}

}  // namespace culvert::dns
