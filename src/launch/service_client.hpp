#pragma once

#include "plan/ledger.hpp"
#include "prealloc/descriptor.hpp"
#include "prealloc/error.hpp"
#include "prealloc/fill.hpp"

#include <functional>

namespace launch {

struct StockAnswer {
    plan::StockSummary stock;
    prealloc::Descriptor claims; ///< the host's own register of CPU claims
};

/// With `held`, staging stops and the count is exact until the order.
enum class Count { glance, held };

struct Order {
    std::string guest;
    std::vector<prealloc::FillJob> files;
    prealloc::PoolCounts pages_to_free; ///< besides the files, for us or QEMU to fill
    prealloc::PoolCounts growth;
    prealloc::IdSet own_cpus; ///< dedicated to this guest, and so fine to fill from
    prealloc::IdSet fill_cpus;
    unsigned threads = 0;
    bool in_background = false; ///< send the files as they are, and fill them when told to
};

struct Delivery {
    std::vector<prealloc::Descriptor> files; ///< all that were ordered, or none
    std::vector<prealloc::PageCounts> found;
    std::vector<prealloc::Descriptor> lifelines; ///< to stay open while the guest lives
    std::uint64_t warm_bytes = 0;
    bool is_unfilled = false; ///< the files are not full, and the service waits for `start_fill`
};

class CannotGrow : public prealloc::Error {
public:
    using Error::Error;
};

using ProgressSink = std::function<void(const prealloc::FillProgress&)>;

/// The service, which holds zeroed memory, and fills more from outside our cgroup.
/// Its calls throw `prealloc::Error` within a short time if it does not answer.
class ServiceClient {
public:
    ServiceClient() = default;
    ServiceClient(const ServiceClient&) = delete;
    ServiceClient& operator=(const ServiceClient&) = delete;
    virtual ~ServiceClient() = default;

    /// Nothing if there is no service, which is the normal state of a host.
    [[nodiscard]] virtual std::optional<StockAnswer> count_stock(const std::string& guest,
                                                                 Count count) = 0;
    /// Lets staging go on, if no order has.
    virtual void let_go() = 0;
    /// May throw `prealloc::OutOfPages` or `CannotGrow`.
    [[nodiscard]] virtual Delivery deliver(const Order& order, const ProgressSink& progress) = 0;

    // After a delivery that is unfilled. None of these throws: the caller can always fill instead.

    /// Readable when there is news; -1 if the service has no such fill.
    [[nodiscard]] virtual int fill_descriptor() const = 0;
    virtual void start_fill() = 0;
    /// Takes in the news. False once the fill has ended, failed or stalled.
    [[nodiscard]] virtual bool follow_fill(prealloc::FillProgress& progress) = 0;
    /// Stops it, and waits for the service to let go of the files.
    virtual void stop_fill() = 0;
};

} // namespace launch
