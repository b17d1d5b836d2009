#include "proxy/migration/pending_export.h"

#include <algorithm>
#include <array>
#include <utility>

namespace culvert::proxy {
namespace {

// Copying this much takes about as long as moving an idle connection.
constexpr std::size_t kBytesPerWeight = 16 * kKiB;
// Replaying this much of a spent window does too.
constexpr std::size_t kWindowBytesPerWeight = 4 * kMiB;

void OnEachChannel(const io::Movable* member, void (io::Channel::*action)()) {
  if (member == nullptr) return;
  for (io::Channel* channel : member->channels()) {
    if (channel != nullptr) (channel->*action)();
  }
}

}  // namespace

PendingExport::Members PendingExport::Find() const {
  Members members;
  if (io::Movable* root = root_.get()) members.all.push_back(root);
  for (std::size_t i = 0; i < members.all.size(); ++i) {
    for (const io::Movable::CarriedStream& stream : members.all[i]->CarriedStreams()) {
      if (io::Movable* reader = stream.channel->movable_reader()) {
        members.all.push_back(reader);
      } else {
        members.complete = false;
      }
    }
  }
  return members;
}

io::Movable::Load PendingExport::MeasureLoad(const Members& members) {
  io::Movable::Load total;
  for (const io::Movable* member : members.all) {
    const io::Movable::Load load = member->MeasureLoad();
    total.connections += load.connections;
    total.queued_bytes += load.queued_bytes;
    total.spent_window_bytes += load.spent_window_bytes;
  }
  return total;
}

std::size_t PendingExport::Weight() const {
  const Members members = Find();
  const io::Movable::Load load = MeasureLoad(members);
  return members.all.size() + (load.queued_bytes / kBytesPerWeight) +
         (load.spent_window_bytes / kWindowBytesPerWeight);
}

PendingExport::Step PendingExport::Advance() {
  using Readiness = io::Movable::Readiness;
  const Members members = Find();
  Readiness readiness = members.all.empty() ? Readiness::kNotNow : Readiness::kReady;
  for (const io::Movable* member : members.all) {
    readiness = std::max(readiness, member->CheckReadiness());
  }
  if (readiness == Readiness::kNever) return Step::kNever;
  if (readiness == Readiness::kNotNow) return Step::kNotNow;

  root_frozen_ = true;
  for (io::Movable* member : members.all) {
    if (!member->tracked()) frozen_.emplace_back(member);
    OnEachChannel(member, &io::Channel::Freeze);
  }
  return Quiesced(members) ? Step::kQuiesced : Step::kFrozen;
}

bool PendingExport::Quiesced(const Members& members) {
  const auto channel_quiesced = [](const io::Channel* channel) {
    return channel == nullptr || channel->Quiesced();
  };
  return members.complete && std::ranges::all_of(members.all, [&](const io::Movable* member) {
           return member->Quiesced() && std::ranges::all_of(member->channels(), channel_quiesced);
         });
}

Result<ConnectionGroup> PendingExport::Export() {
  const Members members = Find();
  exported_members_ = members.all.size();
  ConnectionGroup group{.pod_uid = pod_uid_};
  io::StreamReferences streams;
  for (io::Movable* member : members.all) {
    const auto tunnel_index = static_cast<std::uint32_t>(group.tunnels.size());
    for (const auto& [channel, id] : member->CarriedStreams())
      streams[channel] = {tunnel_index, id};
    const std::array<io::Channel*, 2> channels = member->channels();
    std::array<io::ChannelState, 2> states;
    for (std::size_t i = 0; i < channels.size(); ++i) {
      if (channels.at(i) == nullptr) continue;
      Result<io::ChannelState> state = channels.at(i)->Export(streams);
      if (!state) return std::unexpected(state.error());
      states.at(i) = *std::move(state);
    }
    member->Export(group, std::move(states));
  }
  return group;
}

bool PendingExport::Unchanged() const {
  const Members members = Find();
  return members.all.size() == exported_members_ && Quiesced(members) &&
         std::ranges::none_of(members.all, &io::Movable::ChangedSinceExport);
}

void PendingExport::Depart() {
  const Members members = Find();
  root_frozen_ = false;
  for (io::Movable* member : members.all) {
    OnEachChannel(member, &io::Channel::Disown);
    member->Depart();
  }
}

void PendingExport::Decline() {
  Thaw();
  if (io::Movable* root = root_.get()) root->StayBehind();
}

void PendingExport::Thaw() {
  for (const io::Tracker<io::Movable>& member : frozen_) {
    OnEachChannel(member.get(), &io::Channel::Thaw);
  }
  frozen_.clear();
  if (std::exchange(root_frozen_, false)) OnEachChannel(root_.get(), &io::Channel::Thaw);
}

}  // namespace culvert::proxy
