// The base of everything that a worker does for a pod.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>

#include "base/failure.h"
#include "base/log.h"
#include "base/pinned.h"
#include "hbone/tunnel.h"
#include "io/list.h"
#include "io/movable.h"
#include "proxy/pod/callers.h"
#include "proxy/pod/pod_account.h"
#include "proxy/shared/connection_path.h"
#include "proxy/shared/context.h"
#include "proxy/shared/inspection.h"

namespace culvert::proxy {

class ServedPod;

// A connection, a connection being set up, or a tunnel from a peer. ServedPod::Add() makes it, and
// the pod owns it until it calls End() or is cut.
//
// Of the calls below only Reauthorize() may end the flow, and none may end another flow.
class Flow : public io::ListHook<Flow>, Pinned {
 public:
  virtual ~Flow();

  // Returns what a handover moves for it. Null means that it is still being set up: a handover
  // waits for it, and cuts it in the end.
  [[nodiscard]] virtual io::Movable* movable() = 0;
  // Returns the tunnel if the flow is a tunnel from a peer, and otherwise null.
  [[nodiscard]] virtual hbone::Tunnel* tunnel() const { return nullptr; }
  // The pod is about to destroy the flow, which should log that.
  virtual void OnCut(std::string_view /*cause*/, log::Level /*level*/) {}
  // The pod's record or the policies have changed.
  virtual void Reauthorize() {}
  // The pod or the proxy is going away, so peers should send nothing new.
  virtual void Retire() {}
  virtual void Describe(Inspection& /*inspection*/) const {}
  // Returns the bytes that cutting it would free.
  [[nodiscard]] virtual std::size_t Queued() const { return charge_.queued(); }
  // Counts the flow among the connections of its pod and destination.
  void SetAffinity(Affinity::Use affinity) { affinity_ = std::move(affinity); }

 protected:
  // `accepted` is the direction of the accepted socket that it holds, if it holds one.
  // The pod is charged `cost` whether or not it has room: see ServedPod::Admit().
  Flow(ServedPod& pod, const IpAddress& caller, std::optional<Direction> accepted, Cost cost);

  // Has the pod destroy the flow, within this call.
  void End();
  // Counts the refusal under its reason, and keeps it for `culvert status`.
  void CountRefusal(const Ends& ends, const Failure& failure) const;

  [[nodiscard]] ServedPod& pod() const { return pod_; }
  [[nodiscard]] WorkerContext& context() const;
  [[nodiscard]] std::optional<Direction> accepted() const { return accepted_; }
  [[nodiscard]] Affinity::Use TakeAffinity() { return std::move(affinity_); }
  [[nodiscard]] Charge& charge() { return charge_; }

 private:
  ServedPod& pod_;
  Charge charge_;
  Callers::Entry caller_;
  Affinity::Use affinity_;
  std::optional<Direction> accepted_;
};

}  // namespace culvert::proxy
