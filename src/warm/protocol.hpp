#pragma once

#include "plan/model/ledger.hpp"
#include "prealloc/fill.hpp"

#include <nlohmann/json_fwd.hpp>

#include <chrono>

// A request is a line of JSON, and gets lines of replies until one ends the exchange. That ends the
// connection too, unless it is a lease: there more `stock` requests and one `supply` may follow.
namespace warm {

inline constexpr int protocol_version = 1;
inline constexpr const char* default_socket = "/run/qemu-prealloc/socket";

/// How long the service may fall silent, and how long it may talk without getting anywhere.
inline constexpr std::chrono::milliseconds silence_limit{2000};
inline constexpr std::chrono::seconds stall_limit{5};

/// One file of stock, as clients see it.
struct StockEntry {
    std::string guest;
    std::uint64_t size = 0;
    std::uint64_t page_size = 0;
    prealloc::PageCounts pages; ///< filled so far
    std::string state;          ///< "ready", "staging", "waiting" or "partial"
    bool kept = false;          ///< staged by `keep-warm`
};

/// Some of the stock. A field that is 0 or empty sets no bound.
struct StockPart {
    std::uint64_t bytes = 0;
    prealloc::IdSet nodes = {};
    std::uint64_t page_size = 0;

    bool operator==(const StockPart&) const = default;
};

/// What a launch asks for.
struct Order {
    std::string guest;
    std::vector<prealloc::FillJob> files = {};
    prealloc::PoolCounts pages_to_free = {}; ///< besides the files, for it or QEMU to fill
    prealloc::PoolCounts growth = {};
    prealloc::IdSet own_cpus = {}; ///< dedicated to this guest, and so fine to fill from
    prealloc::IdSet fill_cpus = {};
    unsigned threads = 0;
    std::vector<prealloc::FillJob> layout = {}; ///< to keep warm for it, if that is not `files`
    bool is_never_warm = false;                 ///< it has no memory that stock could serve
    std::size_t qemu_words = 0;                 ///< at the end of the client's own command line
};

struct Request {
    /// `leave_cgroup` moves the client out of libvirt's `emulator` cgroup.
    enum class Kind { stock, supply, stage, drain, leave_cgroup };

    Kind kind = Kind::stock;
    Order order = {};         ///< to stage, its `guest` and `files`; to drain, its `guest`
    bool may_grow = false;    ///< staging may grow the pools
    bool wants_lease = false; ///< a `stock` request that asks for a lease
    StockPart part = {};      ///< to drain
};

struct Reply {
    /// `file` and `lifeline` come with a descriptor, and so does the `done` of a `stock` request.
    enum class Kind { progress, file, lifeline, done, out_of_pages, cannot_grow, error };

    Kind kind = Kind::done;
    std::string message = {};
    std::uint64_t bytes = 0; ///< that were warm, or were drained
    prealloc::FillProgress progress = {};
    prealloc::PageCounts found = {};
    std::vector<StockEntry> stock = {};
};

/// The files that guests were last started with, by name.
using Layouts = std::map<std::string, std::vector<prealloc::FillJob>>;

// Decoding checks the version, the types and the bounds, and throws `prealloc::Error`.
[[nodiscard]] std::string encode(const Request& request);
[[nodiscard]] std::string encode(const Reply& reply);
[[nodiscard]] std::string encode(const Layouts& layouts);
[[nodiscard]] Request decode_request(std::string_view line);
[[nodiscard]] Reply decode_reply(std::string_view line);
[[nodiscard]] Layouts decode_layouts(std::string_view text);

/// Pages by pool, as rows of page size, node and count.
[[nodiscard]] nlohmann::json pools_json(const prealloc::PoolCounts& counts);
[[nodiscard]] prealloc::PoolCounts pools_of(const nlohmann::json& values);

/// A file's pages by node.
[[nodiscard]] prealloc::PageCounts pages_of(const prealloc::FillJob& job);
/// The stock as that guest sees it.
[[nodiscard]] plan::StockSummary summary_of(const std::vector<StockEntry>& stock,
                                            const std::string& guest);

} // namespace warm
