// The pieces are a pod's query, a resolver's response, and a text that is both resolv.conf and
// the hosts file.
#include <algorithm>
#include <chrono>
#include <optional>
#include <string>

#include "dns/cache.h"
#include "dns/mesh_answer.h"
#include "dns/message.h"
#include "dns/names.h"
#include "dns/system_files.h"
#include "tests/fuzz/mesh_checks.h"
#include "tests/fuzz/target.h"
#include "tests/support/sim_world.h"

namespace culvert::dns {
namespace {

Message TakeMessage(fuzz::Input& input) {
  const std::string piece = input.Piece().substr(0, kMaxMessageBytes);
  return {piece.begin(), piece.end()};
}

// Our reply fits, is well-formed, answers that query, and says what it was meant to.
void CheckReply(const Query& query, const Answer& answer) {
  const std::size_t limit = query.ReplyLimit(Transport::kUdp);
  const Message reply = MakeReply(query, answer, limit);
  CULVERT_CHECK(reply.size() <= limit && RespondsTo(reply, query.wire));
  const Outline outline = ReadOutline(reply).value();
  CULVERT_CHECK(outline.whole == query.has_question);
  if (!query.family() || answer.rcode == Rcode::kServFail || outline.header.truncated()) return;
  CULVERT_CHECK(ReadAddresses(query, reply).value() == answer.addresses);
}

void CheckQuery(const Query& query, const ResolvConf& resolv_conf, const Hosts& hosts) {
  const mesh::Snapshot& mesh = fuzz::SampleMesh();
  const Options options;
  std::vector<std::string> search = ClusterSearchDomains("ns", options.cluster_domain);
  search.insert(search.end(), resolv_conf.search_domains.begin(), resolv_conf.search_domains.end());
  const MeshView view{mesh, *mesh.FindWorkload("ns/client"), options, search};
  const std::optional<MeshAnswer> from_mesh = AnswerFromMesh(view, query);
  CheckReply(query, from_mesh ? from_mesh->answer : Answer{.rcode = Rcode::kServFail});
  CULVERT_CHECK(!TypeName(query.type).empty());
  if (query.verbatim) return CULVERT_CHECK(!from_mesh && !query.plain);
  if (from_mesh) {
    for (const std::string& name : from_mesh->possible_collisions) {
      CULVERT_CHECK(IsWithin(name, options.cluster_domain));
    }
  }
  if (const std::optional<Answer> answer = hosts.Find(query)) CheckReply(query, *answer);

  if (query.name.empty()) return;
  const Result<Query> own = MakeQuery(query.name, Family::kV4, query.edns.has_value());
  CULVERT_CHECK(!own || own->name == query.name);
}

void CheckTruncation(const Message& response, const Outline& before, std::size_t limit) {
  Message cut = response;
  Truncate(cut, limit);
  if (response.size() <= limit) return CULVERT_CHECK(cut == response);
  const Outline after = ReadOutline(cut).value();
  CULVERT_CHECK(cut.size() <= limit && after.header.truncated());
  CULVERT_CHECK(after.whole || before.question_end == kHeaderBytes);
  CULVERT_CHECK(after.records.size() <= before.records.size());
}

// What comes out of the cache is what went in, a second older, and nothing stays for long.
void CheckCaching(const Message& response, const Outline& before) {
  test::World world;
  Cache cache(world.loop, 16 * kKiB);
  cache.Store("key", response);
  world.Run(std::chrono::seconds(1));
  if (const std::optional<Message> found = cache.Find("key")) {
    const Outline after = ReadOutline(*found).value();
    CULVERT_CHECK(after.whole && found->size() == response.size());
    CULVERT_CHECK(std::ranges::equal(before.records, after.records, [](Record old, Record aged) {
      return aged.end == old.end && aged.ttl == old.ttl - (old.type == kTypeOpt ? 0 : 1);
    }));
  }
  world.Run(kMaxCacheTime);
  CULVERT_CHECK(cache.bytes() == 0);
}

void CheckFraming(const Message& message) {
  Message stream = Framed(message);
  Message partial(stream.begin(), stream.end() - 1);
  CULVERT_CHECK(!TakeFrame(partial));
  stream.push_back(1);
  CULVERT_CHECK(TakeFrame(stream) == message && stream == Message{1});
}

void FuzzDns(fuzz::Input& input) {
  const Message wire = TakeMessage(input);
  const Message response = TakeMessage(input);
  const std::string text = input.Piece();
  CheckFraming(wire);
  if (const std::optional<Outline> outline = ReadOutline(response)) {
    CheckTruncation(response, *outline, kPlainUdpBytes);
    CheckCaching(response, *outline);
    CULVERT_CHECK(!ReadAlias(response) || outline->header.answers > 0);
  }

  const std::expected<Query, Message> query = ParseQuery(wire, Transport::kTcp);
  if (!query) {
    const Message& refusal = query.error();
    if (refusal.empty()) return;
    const Header header = ReadHeader(refusal).value();
    CULVERT_CHECK(header.is_response() && header.id == ReadHeader(wire).value().id);
    // So that nobody can use a bad query to amplify traffic.
    return CULVERT_CHECK(refusal.size() <= wire.size());
  }
  const ResolvConf resolv_conf = ResolvConf::Parse(text);
  CULVERT_CHECK(resolv_conf.ndots <= 15 && resolv_conf.timeout > Duration::zero());
  CULVERT_CHECK(!resolv_conf.servers.empty() && resolv_conf.attempts > 0);
  CULVERT_CHECK(!resolv_conf.ClusterDomain() || resolv_conf.search_domains.size() > 1);
  CULVERT_CHECK(!resolv_conf.SearchOrder(query->name).empty());
  CheckQuery(*query, resolv_conf, Hosts::Parse(text));
  if (!RespondsTo(response, wire) || query->verbatim) return;
  const auto addresses = ReadAddresses(*query, response);
  CULVERT_CHECK(!addresses || addresses->size() <= ReadHeader(response).value().answers);
}

const fuzz::Registration kDnsTarget("dns", FuzzDns);

}  // namespace
}  // namespace culvert::dns
