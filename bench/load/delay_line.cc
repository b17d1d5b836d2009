// A long link, for kernels without netem: two TAP devices, each of which emits late what the other
// was given.
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <iterator>
#include <tuple>
#include <vector>

#include "bench/load/modes.h"
#include "bench/load/sockets.h"
#include "bench/load/stopwatch.h"

namespace culvert::load {
namespace {

// Far more than any window that is measured, so that this link is never where frames are lost.
constexpr std::size_t kMaxBytesInFlight = 256 * kMiB;
constexpr int kFramesPerTurn = 64;

struct DelayedFrame {
  Instant due;
  const UniqueFd* exit;
  std::vector<std::uint8_t> bytes;
};

// With offloads a frame carries up to 64 KiB, as on a veth, and costs this process little.
UniqueFd OpenTap(const std::string& name) {
  if (name.size() >= IFNAMSIZ) Die(fmt::format("the device name {} is too long", name));
  ifreq request{};
  std::ranges::copy(name, std::begin(request.ifr_name));
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  UniqueFd tap(Must(open("/dev/net/tun", O_RDWR | O_NONBLOCK), "/dev/net/tun"));
  Must(ioctl(tap.get(), TUNSETIFF, &request), "TUNSETIFF");
  Must(ioctl(tap.get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6), "TUNSETOFFLOAD");
  return tap;
}

class DelayLine {
 public:
  explicit DelayLine(const Options& options)
      : delay_(options.duration),
        left_(OpenTap(options.devices.front())),
        right_(OpenTap(options.devices.back())) {}

  void RunOnce() {
    Wait();
    TakeFrames(left_, right_);
    TakeFrames(right_, left_);
    for (; !frames_.empty() && frames_.front().due <= Now(); frames_.pop_front()) {
      const DelayedFrame& frame = frames_.front();
      // A device that is down drops the frame, as a link would.
      std::ignore = write(frame.exit->get(), frame.bytes.data(), frame.bytes.size());
      bytes_in_flight_ -= frame.bytes.size();
    }
  }

 private:
  void Wait() const {
    std::array taps{pollfd{left_.get(), POLLIN, 0}, pollfd{right_.get(), POLLIN, 0}};
    const Duration wait = frames_.empty() ? Duration::max() : frames_.front().due - Now();
    constexpr Duration kLongest = std::chrono::milliseconds(999);
    const timespec timeout{.tv_nsec = std::clamp(wait, Duration(0), kLongest).count()};
    ppoll(taps.data(), taps.size(), &timeout, nullptr);
  }

  void TakeFrames(const UniqueFd& entry, const UniqueFd& exit) {
    for (int i = 0; i < kFramesPerTurn; ++i) {
      const ssize_t size = read(entry.get(), Scratch().data(), Scratch().size());
      if (size <= 0) return;
      const Bytes frame = Scratch().first(static_cast<std::size_t>(size));
      if (bytes_in_flight_ + frame.size() > kMaxBytesInFlight) continue;
      bytes_in_flight_ += frame.size();
      frames_.push_back({Now() + delay_, &exit, {frame.begin(), frame.end()}});
    }
  }

  Duration delay_;
  UniqueFd left_;
  UniqueFd right_;
  std::deque<DelayedFrame> frames_;
  std::size_t bytes_in_flight_ = 0;
};

}  // namespace

void RunDelayLine(const Options& options) {
  if (options.devices.size() != 2) Die("delay needs two devices");
  DelayLine line(options);
  while (true) line.RunOnce();
}

}  // namespace culvert::load
