#include "warm/protocol.hpp"

#include "prealloc/system/error.hpp"
#include "qemu/guest.hpp"
#include "qemu/names.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include <fmt/core.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace warm {
namespace {

using nlohmann::json;
using prealloc::Error;
using prealloc::FillJob;

constexpr int layouts_format = 1;
constexpr std::size_t longest_name = 1024;
constexpr std::array request_names{"stock", "supply", "stage", "drain", "leave-cgroup"};
constexpr std::array reply_names{"progress",     "file",        "lifeline", "done",
                                 "out-of-pages", "cannot-grow", "error"};

std::uint64_t number(const json& value, std::uint64_t most = qemu::backend_size_limit) {
    if (!value.is_number_unsigned() || value.get<std::uint64_t>() > most) {
        throw Error("a number in its message is out of range");
    }
    return value.get<std::uint64_t>();
}

int id(const json& value) {
    return static_cast<int>(number(value, prealloc::largest_id));
}

prealloc::IdSet ids(const json& values) {
    std::vector<int> list;
    std::transform(values.begin(), values.end(), std::back_inserter(list), id);
    return prealloc::IdSet(std::move(list));
}

template <typename Kind, typename Names>
Kind kind_named(const json& name, const Names& names) {
    const auto found = std::find(names.begin(), names.end(), name.get<std::string>());
    if (found == names.end()) {
        throw Error("its message is of an unknown kind");
    }
    return static_cast<Kind>(found - names.begin());
}

json jobs_json(const std::vector<FillJob>& jobs) {
    json list = json::array();
    for (const FillJob& job : jobs) {
        json extents = json::array();
        for (const auto& extent : job.extents) {
            extents.push_back({extent.node, extent.first, extent.count, extent.stride});
        }
        list.push_back({{"size", job.size},
                        {"page_size", job.page_size},
                        {"extents", extents},
                        {"spill_nodes", job.spill_nodes.ids()},
                        {"reserve", job.reserve}});
    }
    return list;
}

FillJob job_of(const json& value) {
    FillJob job{-1, number(value.at("size")),     number(value.at("page_size")),
                {}, ids(value.at("spill_nodes")), value.at("reserve").get<bool>()};
    if (!std::has_single_bit(job.page_size) || job.size == 0 || job.size % job.page_size != 0) {
        throw Error("a file's size is not a whole number of pages");
    }
    const auto pages = job.size / job.page_size;
    auto unplaced = pages;
    for (const json& item : value.at("extents")) {
        const prealloc::Extent extent{id(item.at(0)), number(item.at(1), pages - 1),
                                      number(item.at(2), unplaced),
                                      number(item.at(3), prealloc::largest_id)};
        if (extent.count == 0 || extent.stride == 0 ||
            extent.count - 1 > (pages - 1 - extent.first) / extent.stride) {
            throw Error("an extent lies outside its file");
        }
        unplaced -= extent.count;
        job.extents.push_back(extent);
    }
    if (unplaced != 0) {
        throw Error("a file's extents do not cover it");
    }
    return job;
}

std::vector<FillJob> jobs_of(const json& values) {
    if (values.size() > qemu::backend_count_limit) {
        throw Error("its message names too many files");
    }
    std::vector<FillJob> jobs;
    std::transform(values.begin(), values.end(), std::back_inserter(jobs), job_of);
    return jobs;
}

prealloc::PageCounts counts_of(const json& values) {
    prealloc::PageCounts counts;
    for (const json& item : values) {
        const bool is_unknown = item.at(0) == prealloc::unknown_node;
        counts[is_unknown ? prealloc::unknown_node : id(item.at(0))] = number(item.at(1));
    }
    return counts;
}

std::string bytes_in(const json& text) {
    return qemu::as_bytes(text.get<std::string>());
}

/// A name that is too long ends in a hash of itself, so that it stays apart from others.
std::string shortened(const std::string& name) {
    if (name.size() <= longest_name) {
        return name;
    }
    const std::string hash = fmt::format("#{:x}", std::hash<std::string>{}(name));
    return name.substr(0, longest_name - hash.size()) + hash;
}

std::string line_of(const json& message) {
    return message.dump(-1, ' ', false, json::error_handler_t::replace);
}

/// Parses `text`, checks its version, and hands it to `read`.
template <typename Read>
auto decode(std::string_view text, const char* version_key, int version, const Read& read) {
    constexpr int deepest = 8;
    const auto shallow = [](int depth, json::parse_event_t /*event*/, const json& /*parsed*/) {
        return depth <= deepest ? true : throw Error("its message is nested too deeply");
    };
    try {
        const json message = json::parse(text, shallow);
        if (const auto theirs = number(message.at(version_key));
            theirs != static_cast<std::uint64_t>(version)) {
            throw Error(fmt::format(
                "one side has {} {} and the other {}; restart the service after an upgrade",
                version_key, theirs, version));
        }
        return read(message);
    } catch (const json::exception&) {
        throw Error("its message is malformed");
    }
}

} // namespace

json pools_json(const prealloc::PoolCounts& counts) {
    json list = json::array();
    for (const auto& [pool, pages] : counts) {
        list.push_back({pool.page_size, pool.node, pages});
    }
    return list;
}

prealloc::PoolCounts pools_of(const json& values) {
    prealloc::PoolCounts counts;
    for (const json& item : values) {
        counts[{number(item.at(0)), id(item.at(1))}] = number(item.at(2));
    }
    return counts;
}

std::string encode(const Request& request) {
    const Order& order = request.order;
    return line_of({{"protocol", protocol_version},
                    {"request", request_names.at(static_cast<std::size_t>(request.kind))},
                    {"guest", qemu::as_utf8(shortened(order.guest))},
                    {"files", jobs_json(order.files)},
                    {"room", pools_json(order.pages_to_free)},
                    {"growth", pools_json(order.growth)},
                    {"own_cpus", order.own_cpus.ids()},
                    {"fill_cpus", order.fill_cpus.ids()},
                    {"threads", order.threads},
                    {"layout", jobs_json(order.layout)},
                    {"never_warm", order.is_never_warm},
                    {"qemu_words", order.qemu_words},
                    {"may_grow", request.may_grow},
                    {"hold", request.wants_lease},
                    {"bytes", request.part.bytes},
                    {"nodes", request.part.nodes.ids()},
                    {"page_size", request.part.page_size}});
}

Request decode_request(std::string_view line) {
    return decode(line, "protocol", protocol_version, [](const json& message) {
        const json none = json::array();
        Request request{
            kind_named<Request::Kind>(message.at("request"), request_names),
            {bytes_in(message.value("guest", json(""))), jobs_of(message.value("files", none)),
             pools_of(message.value("room", none)), pools_of(message.value("growth", none)),
             ids(message.value("own_cpus", none)), ids(message.value("fill_cpus", none)),
             static_cast<unsigned>(id(message.value("threads", json(0U)))),
             jobs_of(message.value("layout", none)), message.value("never_warm", false),
             number(message.value("qemu_words", json(0U)))},
            message.value("may_grow", false),
            message.value("hold", false),
            {number(message.value("bytes", json(0U))), ids(message.value("nodes", none)),
             number(message.value("page_size", json(0U)))}};
        if (request.order.guest.size() > longest_name) {
            throw Error("the guest's name is too long");
        }
        return request;
    });
}

std::string encode(const Reply& reply) {
    json progress = json::array();
    for (const auto& [node, state] : reply.progress) {
        progress.push_back({node, state.done_bytes, state.total_bytes});
    }
    json stock = json::array();
    for (const StockEntry& entry : reply.stock) {
        stock.push_back({{"guest", qemu::as_utf8(entry.guest)},
                         {"size", entry.size},
                         {"page_size", entry.page_size},
                         {"pages", entry.pages},
                         {"state", entry.state},
                         {"kept", entry.kept}});
    }
    return line_of({{"protocol", protocol_version},
                    {"reply", reply_names.at(static_cast<std::size_t>(reply.kind))},
                    {"message", qemu::as_utf8(reply.message)},
                    {"bytes", reply.bytes},
                    {"progress", progress},
                    {"found", reply.found},
                    {"stock", stock}});
}

Reply decode_reply(std::string_view line) {
    return decode(line, "protocol", protocol_version, [](const json& message) {
        Reply reply{kind_named<Reply::Kind>(message.at("reply"), reply_names),
                    bytes_in(message.at("message")), number(message.at("bytes"))};
        reply.found = counts_of(message.at("found"));
        for (const json& item : message.at("progress")) {
            reply.progress[id(item.at(0))] = {number(item.at(1)), number(item.at(2))};
        }
        for (const json& item : message.at("stock")) {
            reply.stock.push_back({bytes_in(item.at("guest")), number(item.at("size")),
                                   number(item.at("page_size")), counts_of(item.at("pages")),
                                   item.at("state").get<std::string>(),
                                   item.at("kept").get<bool>()});
        }
        return reply;
    });
}

std::string encode(const Layouts& layouts) {
    json guests = json::object();
    for (const auto& [name, jobs] : layouts) {
        guests[qemu::as_utf8(name)] = jobs_json(jobs);
    }
    return line_of({{"format", layouts_format}, {"guests", guests}});
}

Layouts decode_layouts(std::string_view text) {
    return decode(text, "format", layouts_format, [](const json& message) {
        Layouts layouts;
        for (const auto& [name, jobs] : message.at("guests").items()) {
            layouts[qemu::as_bytes(name)] = jobs_of(jobs);
        }
        return layouts;
    });
}

prealloc::PageCounts pages_of(const FillJob& job) {
    prealloc::PageCounts pages;
    for (const auto& extent : job.extents) {
        pages[extent.node] += extent.count;
    }
    return pages;
}

plan::StockSummary summary_of(const std::vector<StockEntry>& stock, const std::string& guest) {
    plan::StockSummary summary;
    prealloc::IdSet for_anyone;
    for (const StockEntry& entry : stock) {
        const bool is_own = !guest.empty() && entry.guest == guest;
        const bool is_spared = entry.kept && !is_own;
        prealloc::add_pages(is_spared ? summary.kept : summary.pages, entry.page_size, entry.pages);
        if (!is_spared) {
            (is_own ? summary.nodes : for_anyone) |= prealloc::nodes_of(entry.pages);
        }
    }
    summary.nodes = summary.nodes.empty() ? for_anyone : summary.nodes;
    return summary;
}

} // namespace warm
