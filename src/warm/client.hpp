#pragma once

#include "prealloc/system/error.hpp"
#include "warm/channel.hpp"
#include "warm/protocol.hpp"

#include <functional>

namespace warm {

/// The service did not answer in time, or not as it should. The message names its socket.
class Failure : public prealloc::Error {
public:
    using Error::Error;
};

/// With `leased`, staging stops and the count is exact until the order.
enum class Count { glance, leased };

struct StockAnswer {
    std::vector<StockEntry> entries;
    prealloc::Descriptor claims; ///< the host's own register of CPU claims
};

struct Delivery {
    std::vector<prealloc::Descriptor> files; ///< all that were ordered, or none
    std::vector<prealloc::PageCounts> found;
    std::vector<prealloc::Descriptor> lifelines; ///< to stay open while the guest lives
    std::uint64_t warm_bytes = 0;
};

/// Talks to the service. Calls throw `Failure`, `prealloc::OutOfPages` or `prealloc::CannotGrow`.
class Client {
public:
    explicit Client(std::string socket) : socket_(std::move(socket)) {}

    /// Nothing if there is no socket, which is the normal state of a host.
    [[nodiscard]] std::optional<std::vector<StockEntry>> stock();
    /// The same for a launch.
    [[nodiscard]] std::optional<StockAnswer> count_stock(Count count);
    /// Lets staging go on, if no order has.
    void let_go() { lease_.reset(); }
    [[nodiscard]] Delivery deliver(const Order& order, const prealloc::ProgressSink& progress);
    /// Has this process moved from libvirt's `emulator` cgroup to its domain's own.
    void leave_emulator_cgroup();
    /// Returns when the files are full. They replace any stock staged under the same name.
    void stage(const Order& order, bool may_grow, const prealloc::ProgressSink& progress);
    /// Gives back that part of that guest's stock, or of all; returns the bytes.
    std::uint64_t drain(const std::string& guest, const StockPart& part);

private:
    using Listener = std::function<void(const Reply&, Channel&)>;
    /// Passes each reply to `listener`, and returns the last.
    Reply exchange(const Request& request, const Listener& listener);
    [[nodiscard]] bool is_absent() const;

    std::string socket_;
    std::optional<Channel> lease_; ///< while this is open, the service leaves its stock as it is
};

} // namespace warm
