// Any message from another process. What an offer describes is rebuilt, released and used.
// The input is the message, and then what arrives on each socket that came with it.
#include <chrono>
#include <deque>
#include <utility>
#include <variant>

#include "handover/codec.h"
#include "proxy/migration/pending_import.h"
#include "tests/fuzz/target.h"
#include "tests/support/sim_pod.h"

namespace culvert::handover {
namespace {

constexpr std::size_t kAttachedSockets = 12;

void Import(Offer offer, test::World& world, std::deque<test::App>& far_ends, fuzz::Input& input) {
  test::SimPod pod(world);
  for (proxy::ConnectionGroup& group : offer.groups) {
    const Result<proxy::PendingImport*> pending =
        proxy::PendingImport::Prepare(pod.served(), std::move(group));
    if (pending) (*pending)->Activate();
  }
  world.Run();
  for (test::App& app : far_ends) {
    app.Read();
    app.Write(input.Piece());
    app.channel->Finish();
  }
  world.Run(std::chrono::seconds(40));
}

void FuzzHandover(fuzz::Input& input) {
  test::World world;
  std::deque<test::App> far_ends;
  EncodedMessage envelope;
  const std::string bytes = input.Piece();
  envelope.bytes = SharedBytes(bytes);
  for (std::size_t i = 0; i < kAttachedSockets; ++i) {
    const auto [near, far] = world.engine.MakeConnection();
    envelope.descriptors.emplace_back(near);
    far_ends.emplace_back(world.Adopt(far));
  }

  Result<Message> message = Decode(std::move(envelope));
  if (message) {
    // What was read can be handed on.
    const std::size_t kind = message->index();
    Result<Message> again = Decode(Encode(std::move(*message)));
    CULVERT_CHECK(again && again->index() == kind);
    if (auto* offer = std::get_if<Offer>(&*again))
      Import(std::move(*offer), world, far_ends, input);
  }
  far_ends.clear();
  world.Run(std::chrono::minutes(1));
  CULVERT_CHECK(world.loop.open_descriptors() == 0);
}

const fuzz::Registration kHandoverTarget("handover", FuzzHandover);

}  // namespace
}  // namespace culvert::handover
