#include "tests/simulation/node.h"

#include <array>
#include <utility>

namespace culvert::simulation {
namespace {

using Fault = HandoverAttempt::Fault;

constexpr std::array kFaults = {
    Fault::kNone,          Fault::kPredecessorDies, Fault::kPredecessorDies,
    Fault::kSuccessorDies, Fault::kSuccessorDies,   Fault::kSuccessorGivesUp};
// A failure of the product must not repeat for ever. The last attempt meets no fault.
constexpr int kMaxAttempts = 3;

}  // namespace

Node::Node(Environment& environment, Fabric& fabric, Observers observers, std::size_t index)
    : environment_(environment),
      fabric_(fabric),
      observers_(observers),
      index_(index),
      process_(StartProcess()) {}

std::unique_ptr<Process> Node::StartProcess() {
  return std::make_unique<Process>(environment_, fabric_, Cluster::Get().nodes.at(index_));
}

void Node::StartUpgrade(bool faults) {
  upgrade_.emplace(environment_.scheduler, [this, faults] { Upgrade(faults); });
}

// As in handover::Service, the predecessor drains after an attempt, and tries again if it failed.
void Node::Upgrade(bool faults) {
  const std::unique_ptr<Process> predecessor = std::exchange(process_, StartProcess());
  environment_.scheduler.Yield(environment_.random.Below(20));
  bool done = false;
  for (int attempt = 1; attempt <= kMaxAttempts && !done; ++attempt) {
    const Fault fault = faults && attempt < kMaxAttempts
                            ? kFaults.at(environment_.random.Below(kFaults.size()))
                            : Fault::kNone;
    done = HandoverAttempt(environment_, observers_, index_, *predecessor, *process_).Run(fault);
    done = done || predecessor->dead();
    predecessor->Drain(/*alone=*/false);
    if (process_->dead()) std::exchange(process_, StartProcess())->Exit();
    environment_.Count(attempt == 1 ? "a handover begins" : "a handover is tried again");
  }
  predecessor->Exit();
}

}  // namespace culvert::simulation
