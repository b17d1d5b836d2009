#include "handover/codec.h"

#include <array>
#include <utility>

#include "handover/group_codec.h"
#include "handover/wire_runs.h"

namespace culvert::handover {
namespace {

using Indexes = google::protobuf::RepeatedField<std::uint32_t>;

void PutAll(inpod::Inherited descriptors, AttachedFds& attached, Indexes& out) {
  for (UniqueFd& fd : descriptors) out.Add(attached.Put(std::move(fd)));
}

inpod::Inherited TakeAll(const Indexes& in, AttachedFds& attached) {
  inpod::Inherited descriptors;
  for (const std::uint32_t index : in) descriptors.push_back(attached.Take(index));
  return descriptors;
}

constexpr std::array<std::pair<Purpose, wire::Hello::Purpose>, 3> kPurposes = {
    {{Purpose::kAskOwnListeners, wire::Hello::ASK_OWN_LISTENERS},
     {Purpose::kAskPods, wire::Hello::ASK_PODS},
     {Purpose::kHandOver, wire::Hello::HAND_OVER}}};

struct Writer {
  void operator()(const Hello& hello) const {
    wire::Hello& to = *out->mutable_hello();
    to.mutable_versions()->Add(hello.versions.begin(), hello.versions.end());
    for (const auto& [purpose, number] : kPurposes) {
      if (purpose == hello.purpose) to.set_purpose(number);
    }
    to.set_namespace_id(hello.namespace_id);
    to.set_dedicated_workload(hello.dedicated_workload);
    to.set_release(hello.release);
  }

  void operator()(const Refusal& refusal) const {
    out->mutable_refusal()->set_reason(refusal.reason);
  }

  void operator()(Pods pods) const {
    wire::Pods& all = *out->mutable_pods();
    for (Pod& pod : pods.pods) {
      wire::Pod& to = *all.add_pods();
      to.set_uid(pod.info.uid);
      to.set_name(pod.info.name);
      to.set_namespace_name(pod.info.ns);
      to.set_service_account(pod.info.service_account);
      to.set_descriptor_index(attached->Put(std::move(pod.netns)));
      PutAll(std::move(pod.listeners), *attached, *to.mutable_listener_indexes());
    }
    PutAll(std::move(pods.own_listeners), *attached, *all.mutable_own_listener_indexes());
    all.set_connections(pods.connections);
  }

  void operator()(const PodsTaken& taken) const {
    wire::PodsTaken& to = *out->mutable_pods_taken();
    for (const std::string& uid : taken.shared_uids) to.add_shared_uids(uid);
    to.set_own_listeners_shared(taken.own_listeners_shared);
  }

  void operator()(Offer offer) const {
    out->mutable_offer();
    for (proxy::ConnectionGroup& group : offer.groups) {
      more_fields->Append(
          AsField({wire::Message::kOfferFieldNumber, wire::Offer::kParcelsFieldNumber},
                  WriteGroup(std::move(group), *attached)));
    }
  }

  void operator()(const Verdict& verdict) const {
    wire::Verdict& to = *out->mutable_verdict();
    for (const std::string& objection : verdict.objections) to.add_objections(objection);
  }

  void operator()(const Release& release) const {
    wire::Release& to = *out->mutable_release();
    for (const bool released : release.released) to.add_released(released);
    to.set_paused_nanoseconds(ToNanoseconds(release.paused));
    to.set_connections(release.connections);
  }

  void operator()(Adopted /*adopted*/) const { out->mutable_adopted(); }
  void operator()(Done done) const { out->mutable_done()->set_declined(done.declined); }

  wire::Message* out;
  SharedBytes* more_fields;
  AttachedFds* attached;
};

Hello ReadHello(const wire::Hello& in) {
  Hello hello{.versions = {in.versions().begin(), in.versions().end()},
              .namespace_id = in.namespace_id(),
              .dedicated_workload = in.dedicated_workload(),
              .release = in.release()};
  for (const auto& [purpose, number] : kPurposes) {
    if (number == in.purpose()) hello.purpose = purpose;
  }
  return hello;
}

Pods ReadPods(const wire::Pods& in, AttachedFds& attached) {
  Pods pods{.own_listeners = TakeAll(in.own_listener_indexes(), attached),
            .connections = in.connections()};
  for (const wire::Pod& from : in.pods()) {
    pods.pods.push_back({{from.uid(), from.name(), from.namespace_name(), from.service_account()},
                         attached.Take(from.descriptor_index()),
                         TakeAll(from.listener_indexes(), attached)});
  }
  return pods;
}

Offer ReadOffer(wire::Offer& in, AttachedFds& attached) {
  Offer offer;
  for (wire::Parcel& from : *in.mutable_parcels()) {
    if (!attached.fault()) offer.groups.push_back(ReadGroup(from, attached));
  }
  return offer;
}

Message ReadMessage(wire::Message& in, AttachedFds& attached) {
  switch (in.kind_case()) {
    case wire::Message::kHello:
      return ReadHello(in.hello());
    case wire::Message::kRefusal:
      return Refusal{in.refusal().reason()};
    case wire::Message::kPods:
      return ReadPods(in.pods(), attached);
    case wire::Message::kPodsTaken: {
      const auto& uids = in.pods_taken().shared_uids();
      return PodsTaken{{uids.begin(), uids.end()}, in.pods_taken().own_listeners_shared()};
    }
    case wire::Message::kOffer:
      return ReadOffer(*in.mutable_offer(), attached);
    case wire::Message::kVerdict:
      return Verdict{{in.verdict().objections().begin(), in.verdict().objections().end()}};
    case wire::Message::kRelease: {
      const wire::Release& from = in.release();
      return Release{{from.released().begin(), from.released().end()},
                     FromNanoseconds(from.paused_nanoseconds()),
                     from.connections()};
    }
    case wire::Message::kAdopted:
      return Adopted{};
    case wire::Message::kDone:
      return Done{in.done().declined()};
    case wire::Message::KIND_NOT_SET:
      break;
  }
  attached.NoteFault("its kind is unknown");
  return {};
}

void WipeAllSecrets(wire::Message& message) {
  if (!message.has_offer()) return;
  for (wire::Parcel& group : *message.mutable_offer()->mutable_parcels()) WipeSecrets(group);
}

}  // namespace

EncodedMessage Encode(Message message) {
  EncodedMessage encoded;
  AttachedFds attached(encoded.descriptors);
  wire::Message out;
  SharedBytes more_fields;
  std::visit(Writer{&out, &more_fields, &attached}, std::move(message));
  encoded.bytes = Serialise(out);
  encoded.bytes.Append(std::move(more_fields));
  return encoded;
}

Result<Message> Decode(EncodedMessage encoded) {
  AttachedFds attached(encoded.descriptors);
  wire::Message in;
  if (encoded.bytes.size() > kMaxMessageBytes || !ParseRuns(std::move(encoded.bytes), in)) {
    attached.NoteFault("it does not parse");
  }
  Message message = ReadMessage(in, attached);
  WipeAllSecrets(in);
  if (const auto& fault = attached.fault()) return FailWith("unreadable message", *fault);
  return message;
}

}  // namespace culvert::handover
