#include "dns/message.h"

#include <ldns/ldns.h>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "base/check.h"
#include "base/cursor.h"
#include "base/text.h"

namespace culvert::dns {
namespace {

constexpr std::uint32_t kAnswerTtlSeconds = 30;
// This is the largest UDP payload that IPv4 carries.
constexpr std::size_t kMaxDatagramBytes = 65'507;
// We offer this size when resolv.conf asks for EDNS, because it crosses any IPv6 path in one piece.
constexpr std::uint16_t kOfferedUdpBytes = 1232;
// A record takes this much besides its data, when its owner is a pointer.
constexpr std::size_t kRecordOverheadBytes = 12;
// Past 64 KiB, ldns's offsets wrap and it overwrites the start of the message. This leaves room
// for the header, the question, a CNAME and an OPT at their longest.
constexpr std::size_t kMaxAddressRecordsBytes = kMaxMessageBytes - kKiB;
// At most this many records of one response are decoded in search of addresses.
constexpr std::size_t kMaxDecodedRecords = 512;
constexpr std::uint32_t kDnssecOkBit = 0x8000;

struct LdnsFree {
  void operator()(ldns_buffer* buffer) const { ldns_buffer_free(buffer); }
  void operator()(ldns_pkt* packet) const { ldns_pkt_free(packet); }
  void operator()(ldns_rdf* field) const { ldns_rdf_deep_free(field); }
  void operator()(ldns_rr* record) const { ldns_rr_free(record); }
};
template <typename T>
using Owned = std::unique_ptr<T, LdnsFree>;

// Takes the result of a call that fails only when memory runs out.
template <typename T>
Owned<T> Own(T* object) {
  CULVERT_CHECK(object != nullptr);
  return Owned<T>(object);
}

template <typename Out, typename Write, typename Value>
Out Render(Write write, Value value) {
  const Owned<ldns_buffer> buffer = Own(ldns_buffer_new(kPlainUdpBytes));
  CULVERT_CHECK(write(buffer.get(), value) == LDNS_STATUS_OK);
  const Bytes bytes(ldns_buffer_begin(buffer.get()), ldns_buffer_position(buffer.get()));
  return Out(bytes.begin(), bytes.end());
}

// Returns null if the record is malformed.
Owned<ldns_rr> Decode(Bytes message, std::size_t at, ldns_pkt_section section) {
  ldns_rr* record = nullptr;
  const ldns_status status = ldns_wire2rr(&record, message.data(), message.size(), &at, section);
  return Owned<ldns_rr>(status == LDNS_STATUS_OK ? record : nullptr);
}

std::string NameText(const ldns_rdf* name) {
  std::string text = ToLower(Render<std::string>(ldns_rdf2buffer_str_dname, name));
  text.pop_back();
  return text;
}

// ReadOutline() has already validated the question.
Owned<ldns_rr> QuestionOf(Bytes query) {
  return Own(Decode(query, kHeaderBytes, LDNS_SECTION_QUESTION).release());
}

// Returns null if `text` is not a valid name.
Owned<ldns_rdf> EncodeName(std::string_view text) {
  if (text.contains('\0')) return nullptr;
  return Owned<ldns_rdf>(ldns_dname_new_frm_str(std::string(text).c_str()));
}

Owned<ldns_rr> NewRecord(const ldns_rdf& owner, std::uint16_t type) {
  Owned<ldns_rr> record = Own(ldns_rr_new());
  ldns_rr_set_owner(record.get(), Own(ldns_rdf_clone(&owner)).release());
  ldns_rr_set_type(record.get(), static_cast<ldns_rr_type>(type));
  ldns_rr_set_class(record.get(), LDNS_RR_CLASS_IN);
  ldns_rr_set_ttl(record.get(), kAnswerTtlSeconds);
  return record;
}

void AddField(ldns_rr& record, ldns_rdf* field) {
  CULVERT_CHECK(field != nullptr && ldns_rr_push_rdf(&record, field));
}

void AddRecord(ldns_pkt& packet, ldns_pkt_section section, Owned<ldns_rr> record) {
  CULVERT_CHECK(ldns_pkt_push_rr(&packet, section, record.release()));
}

// The name is its own zone, with the placeholders of RFC 6303. The last field is how long the
// absence may be remembered (RFC 2308).
Owned<ldns_rr> NegativeSoa(const ldns_rdf& owner) {
  Owned<ldns_rr> soa = NewRecord(owner, kTypeSoa);
  AddField(*soa, ldns_rdf_clone(&owner));
  AddField(*soa, EncodeName("nobody.invalid").release());
  for (const std::uint32_t number : {1U, 3600U, 1200U, 604'800U, kAnswerTtlSeconds}) {
    AddField(*soa, ldns_native2rdf_int32(LDNS_RDF_TYPE_INT32, number));
  }
  return soa;
}

void AddAnswer(ldns_pkt& packet, const ldns_rdf& name, const Answer& answer, std::size_t limit) {
  const Owned<ldns_rdf> target = answer.target.empty() ? nullptr : EncodeName(answer.target);
  if (target) {
    Owned<ldns_rr> record = NewRecord(name, answer.addresses.empty() ? kTypePtr : kTypeCname);
    AddField(*record, ldns_rdf_clone(target.get()));
    AddRecord(packet, LDNS_SECTION_ANSWER, std::move(record));
  }
  std::size_t room = std::min(limit, kMaxAddressRecordsBytes);
  for (const IpAddress& ip : answer.addresses) {
    const std::size_t size = kRecordOverheadBytes + ip.bytes().size();
    if (size > room) return ldns_pkt_set_tc(&packet, true);
    room -= size;
    const bool v4 = ip.family() == Family::kV4;
    Owned<ldns_rr> record = NewRecord(target ? *target : name, v4 ? kTypeA : kTypeAaaa);
    AddField(*record, ldns_rdf_new_frm_data(v4 ? LDNS_RDF_TYPE_A : LDNS_RDF_TYPE_AAAA,
                                            ip.bytes().size(), ip.bytes().data()));
    AddRecord(packet, LDNS_SECTION_ANSWER, std::move(record));
  }
  if (answer.authoritative && !target && answer.addresses.empty()) {
    AddRecord(packet, LDNS_SECTION_AUTHORITY, NegativeSoa(name));
  }
}

Owned<ldns_pkt> NewReply(const Header& query, Rcode rcode) {
  Owned<ldns_pkt> packet = Own(ldns_pkt_new());
  ldns_pkt_set_id(packet.get(), query.id);
  ldns_pkt_set_qr(packet.get(), true);
  ldns_pkt_set_opcode(packet.get(), static_cast<ldns_pkt_opcode>(query.opcode()));
  ldns_pkt_set_rd(packet.get(), query.recursion_desired());
  ldns_pkt_set_cd(packet.get(), query.checking_disabled());
  ldns_pkt_set_ra(packet.get(), true);
  const auto code = static_cast<unsigned>(rcode);
  ldns_pkt_set_rcode(packet.get(), static_cast<std::uint8_t>(code & 0xfU));
  ldns_pkt_set_edns_extended_rcode(packet.get(), static_cast<std::uint8_t>(code >> 4U));
  return packet;
}

// Reads what follows the question, and says what is wrong with it (RFC 6891, 6.1).
Rcode ReadEdns(const Outline& outline, Query& query) {
  Rcode verdict = Rcode::kNoError;
  for (const Record& record : outline.records) {
    if (record.type != kTypeOpt || record.end != record.data_begin) query.plain = false;
    if (record.type != kTypeOpt) continue;
    if (query.edns || record.section != Section::kAdditional || query.wire[record.begin] != 0) {
      return Rcode::kFormErr;
    }
    query.edns = Edns{.udp_bytes = std::max<std::uint16_t>(record.klass, kPlainUdpBytes),
                      .dnssec_ok = (record.ttl & kDnssecOkBit) != 0};
    const std::uint32_t version = (record.ttl >> 16U) & 0xffU;
    if (version != 0) verdict = Rcode::kBadVers;
  }
  return outline.whole ? verdict : Rcode::kFormErr;
}

bool IsSigned(const Outline& outline) {
  if (outline.records.empty()) return false;
  const Record& last = outline.records.back();
  return last.section == Section::kAdditional && (last.type == kTypeTsig || last.type == kTypeSig);
}

}  // namespace

std::optional<Family> Query::family() const {
  if (klass != kClassInternet || (type != kTypeA && type != kTypeAaaa)) return std::nullopt;
  return type == kTypeA ? Family::kV4 : Family::kV6;
}

std::size_t Query::ReplyLimit(Transport transport) const {
  if (transport == Transport::kTcp) return kMaxMessageBytes;
  return std::min<std::size_t>(edns.value_or(Edns()).udp_bytes, kMaxDatagramBytes);
}

std::expected<Query, Message> ParseQuery(Message wire, Transport transport) {
  const std::optional<Outline> outline = ReadOutline(wire);
  if (!outline || outline->header.is_response()) return std::unexpected(Message());
  Query query{.wire = std::move(wire),
              .header = outline->header,
              .has_question = outline->question_end != kHeaderBytes};
  if (query.has_question) {
    query.name = NameText(ldns_rr_owner(QuestionOf(query.wire).get()));
    Cursor tail(Bytes(query.wire).first(outline->question_end).last(4));
    query.type = tail.TakeU16().value_or(0);
    query.klass = tail.TakeU16().value_or(0);
  }
  Rcode fault = ReadEdns(*outline, query);
  // What another opcode's message must hold is for its server to check.
  const bool other_opcode = query.header.opcode() != LDNS_PACKET_QUERY;
  if (other_opcode) fault = Rcode::kNoError;
  query.verbatim =
      other_opcode || IsSigned(*outline) || query.is_transfer() || query.type == kTypeTkey;
  if (query.verbatim) query.plain = false;
  if (query.wire.size() > kMaxQueryBytes && !(query.verbatim && transport == Transport::kTcp)) {
    fault = Rcode::kFormErr;
  }
  if (fault == Rcode::kNoError) return query;
  return std::unexpected(MakeReply(query, {.rcode = fault}, kPlainUdpBytes));
}

Result<Query> MakeQuery(std::string_view name, Family family, bool edns) {
  if (const Owned<ldns_rdf> owner = EncodeName(name)) {
    const Owned<ldns_pkt> packet = Own(ldns_pkt_new());
    ldns_pkt_set_rd(packet.get(), true);
    if (edns) ldns_pkt_set_edns_udp_size(packet.get(), kOfferedUdpBytes);
    AddRecord(*packet, LDNS_SECTION_QUESTION,
              NewRecord(*owner, family == Family::kV4 ? kTypeA : kTypeAaaa));
    auto query = ParseQuery(Render<Message>(ldns_pkt2buffer_wire, packet.get()));
    if (query) return std::move(*query);
  }
  return Fail("not a valid DNS name");
}

Message MakeReply(const Query& query, const Answer& answer, std::size_t limit) {
  const Owned<ldns_pkt> packet = NewReply(query.header, answer.rcode);
  ldns_pkt_set_aa(packet.get(), answer.authoritative);
  if (query.edns) {
    ldns_pkt_set_edns_udp_size(packet.get(), query.edns->udp_bytes);
    ldns_pkt_set_edns_do(packet.get(), query.edns->dnssec_ok);
  }
  if (query.has_question) {
    Owned<ldns_rr> question = QuestionOf(query.wire);
    AddAnswer(*packet, *ldns_rr_owner(question.get()), answer, limit);
    AddRecord(*packet, LDNS_SECTION_QUESTION, std::move(question));
  }
  auto reply = Render<Message>(ldns_pkt2buffer_wire, packet.get());
  Truncate(reply, limit);
  return reply;
}

Result<std::vector<IpAddress>> ReadAddresses(const Query& query, Bytes response) {
  const std::optional<Outline> outline = ReadOutline(response);
  if (outline && !outline->header.conclusive()) {
    return Fail("the resolver answered with error code {}",
                static_cast<unsigned>(outline->header.rcode()));
  }
  if (!outline || !outline->whole) return Fail("the resolver's answer is malformed");
  std::vector<IpAddress> addresses;
  Owned<ldns_rdf> name = Own(ldns_rdf_clone(ldns_rr_owner(QuestionOf(query.wire).get())));
  const std::size_t count = std::min<std::size_t>(outline->header.answers, kMaxDecodedRecords);
  for (const Record& place : std::span(outline->records).first(count)) {
    if (place.klass != kClassInternet) continue;
    if (place.type != query.type && place.type != kTypeCname) continue;
    const Owned<ldns_rr> record = Decode(response, place.begin, LDNS_SECTION_ANSWER);
    const ldns_rdf* data = record ? ldns_rr_rdf(record.get(), 0) : nullptr;
    if (data == nullptr || ldns_dname_compare(ldns_rr_owner(record.get()), name.get()) != 0) {
      continue;
    }
    if (place.type == kTypeCname) {
      name = Own(ldns_rdf_clone(data));
    } else if (const auto ip = IpAddress::FromBytes({ldns_rdf_data(data), ldns_rdf_size(data)})) {
      addresses.push_back(*ip);
    }
  }
  return addresses;
}

std::optional<std::string> ReadAlias(Bytes response) {
  const Outline outline = ReadOutline(response).value_or(Outline());
  if (outline.records.empty()) return std::nullopt;
  const Record& first = outline.records.front();
  if (first.section != Section::kAnswer || first.type != kTypeCname) return std::nullopt;
  const Owned<ldns_rr> record = Decode(response, first.begin, LDNS_SECTION_ANSWER);
  const ldns_rdf* target = record ? ldns_rr_rdf(record.get(), 0) : nullptr;
  return target != nullptr ? std::optional(NameText(target)) : std::nullopt;
}

std::string TypeName(std::uint16_t type) {
  auto name = Render<std::string>(ldns_rr_type2buffer_str, static_cast<ldns_rr_type>(type));
  return name.starts_with("TYPE") ? "UNKNOWN" : name;
}

}  // namespace culvert::dns
