#include "service/client.hpp"

#include "launch/page_holders.hpp"
#include "launch/pool_keeper.hpp"
#include "prealloc/huge_file.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace service {
namespace {

using prealloc::Error;

/// Whoever supplies a guest's memory could keep a copy, so it must be someone we trust already.
void check_server(const Channel& channel, const std::string& path) {
    const auto server = credentials_of_peer(channel.descriptor());
    struct stat directory {};
    if (!server || ::stat(prealloc::parent_directory(path).c_str(), &directory) != 0 ||
        (server->uid != 0 && server->uid != ::geteuid() && server->uid != directory.st_uid)) {
        throw Error("it is run by neither root, this user, nor the owner of its directory");
    }
}

void check_file(const prealloc::Descriptor& file, const prealloc::FillJob& job, bool must_be_full) {
    struct stat status {};
    if (::fstat(file.get(), &status) != 0 ||
        static_cast<std::uint64_t>(status.st_size) != job.size ||
        prealloc::page_size_of(file.get()) != job.page_size ||
        (must_be_full && static_cast<std::uint64_t>(status.st_blocks) * S_BLKSIZE != job.size)) {
        throw Error("it sent a file that is not full, or not of the size ordered");
    }
}

/// Tells a service that works from one that only says so.
class ProgressDeadline {
public:
    /// Throws if `done` has reached no new high for `limit`.
    void require(std::uint64_t done, std::chrono::seconds limit) {
        const auto now = std::chrono::steady_clock::now();
        if (done > most_) {
            most_ = done;
            advanced_ = now;
        } else if (!freeing_.is_going_on() && now - advanced_ > limit) {
            throw Error(fmt::format("it has made no progress for {} s", limit.count()), ETIMEDOUT);
        }
    }

private:
    std::uint64_t most_ = 0;
    std::chrono::steady_clock::time_point advanced_ = std::chrono::steady_clock::now();
    launch::FreeingWatch freeing_{Client::stall_limit}; ///< stock that makes way shows no other
};

plan::StockSummary summary_of(const std::vector<StockEntry>& entries, const std::string& guest) {
    plan::StockSummary stock;
    prealloc::IdSet for_anyone;
    for (const StockEntry& entry : entries) {
        const bool is_own = !guest.empty() && entry.guest == guest;
        for (const auto& [node, pages] : entry.pages) {
            (entry.kept && !is_own ? stock.kept : stock.pages)[{entry.page_size, node}] += pages;
        }
        if (is_own || !entry.kept) {
            (is_own ? stock.nodes : for_anyone) |= prealloc::nodes_of(entry.pages);
        }
    }
    stock.nodes = stock.nodes.empty() ? for_anyone : stock.nodes;
    return stock;
}

} // namespace

bool Client::is_absent() const {
    return socket_.empty() || (::access(socket_.c_str(), F_OK) != 0 && errno == ENOENT);
}

Reply Client::exchange(const Request& request, const Listener& listener) {
    Reply reply;
    try {
        // The service ends a lease that has been silent for long.
        const bool is_leased = lease_ && !lease_->is_hung_up();
        Channel channel = is_leased ? std::move(*lease_) : Channel::connect(socket_, first_wait);
        lease_.reset();
        check_server(channel, socket_);
        const auto wait =
            request.kind == Request::Kind::stock && !request.holds ? first_wait : later_wait;
        try {
            channel.send(encode(request), wait);
        } catch (const Error& error) {
            if (error.code() != ECONNRESET) { // else it may have said why before it hung up
                throw;
            }
        }
        do {
            reply = decode_reply(channel.receive(wait));
            listener(reply, channel);
        } while (reply.kind < Reply::Kind::done);
        if (reply.kind == Reply::Kind::error) {
            throw Error(reply.message);
        }
        if (reply.is_leased) {
            lease_ = std::move(channel);
        }
    } catch (const Error& error) {
        throw Error("cannot use the service at " + socket_ + ": " + error.what(), error.code());
    }
    if (reply.kind == Reply::Kind::out_of_pages) {
        throw prealloc::OutOfPages(reply.message);
    }
    if (reply.kind == Reply::Kind::cannot_grow) {
        throw launch::CannotGrow(reply.message);
    }
    return reply;
}

std::optional<std::vector<StockEntry>> Client::stock() {
    if (is_absent()) {
        return std::nullopt;
    }
    return exchange({Request::Kind::stock}, [](const Reply&, Channel&) {}).stock;
}

std::optional<launch::StockAnswer> Client::count_stock(const std::string& guest,
                                                       launch::Count count) {
    if (is_absent()) {
        return std::nullopt;
    }
    Request request{Request::Kind::stock};
    request.holds = count == launch::Count::held;
    launch::StockAnswer answer;
    ProgressDeadline deadline;
    const auto ask = [&] {
        return exchange(request, [&](const Reply& reply, Channel& channel) {
            if (reply.kind == Reply::Kind::done) {
                answer.claims = channel.take_file();
            } else if (reply.kind == Reply::Kind::progress) {
                deadline.require(0, stall_limit);
            }
        });
    };
    Reply reply = ask();
    // The first release knows no lease. There an empty order stops staging, and the pools' lock
    // keeps it so.
    if (request.holds && !reply.is_leased &&
        std::any_of(reply.stock.begin(), reply.stock.end(),
                    [](const StockEntry& entry) { return entry.state == "staging"; })) {
        static_cast<void>(deliver({}, [](const prealloc::FillProgress& /*progress*/) {}));
        reply = ask();
    }
    answer.stock = summary_of(reply.stock, guest);
    return answer;
}

launch::Delivery Client::deliver(const launch::Order& order, const launch::ProgressSink& progress) {
    launch::Delivery delivery;
    ProgressDeadline deadline;
    const Reply last = exchange({Request::Kind::supply, order}, [&](const Reply& reply,
                                                                    Channel& channel) {
        if (reply.kind == Reply::Kind::progress) {
            const auto done = launch::pages_in_pools(order.growth) + done_bytes(reply.progress);
            deadline.require(done, order.growth.empty() ? stall_limit : growth_stall_limit);
            progress(reply.progress);
        } else if (reply.kind == Reply::Kind::lifeline) {
            delivery.lifelines.push_back(channel.take_file());
        } else if (reply.kind == Reply::Kind::file && delivery.files.size() < order.files.size()) {
            delivery.files.push_back(channel.take_file());
            delivery.found.push_back(reply.found);
        } else if (reply.kind == Reply::Kind::done && !delivery.files.empty()) {
            if (delivery.files.size() != order.files.size()) {
                throw Error("it sent only some of the files");
            }
            for (std::size_t index = 0; index < order.files.size(); ++index) {
                check_file(delivery.files[index], order.files[index],
                           !(order.in_background && reply.is_leased));
            }
        }
    });
    delivery.warm_bytes = last.bytes;
    delivery.is_unfilled = order.in_background && last.is_leased;
    fill_ = std::exchange(lease_, std::nullopt);
    return delivery;
}

void Client::start_fill() {
    fill_advanced_ = std::chrono::steady_clock::now();
    try {
        fill_->send(encode(Request{Request::Kind::fill}), later_wait);
    } catch (const Error&) { // `follow_fill` finds that out too
    }
}

bool Client::follow_fill(prealloc::FillProgress& progress) {
    const auto now = std::chrono::steady_clock::now();
    try {
        while (const auto line = fill_->try_receive()) {
            const Reply reply = decode_reply(*line);
            if (reply.kind != Reply::Kind::progress) {
                return false;
            }
            fill_advanced_ =
                done_bytes(reply.progress) > done_bytes(progress) ? now : fill_advanced_;
            progress = reply.progress;
        }
    } catch (const Error&) {
        return false;
    }
    return now - fill_advanced_ < stall_limit;
}

void Client::stop_fill() {
    ::shutdown(fill_->descriptor(), SHUT_WR);
    pollfd hung_up{fill_->descriptor(), 0, 0};
    ::poll(&hung_up, 1, static_cast<int>(later_wait.count()));
    fill_.reset();
}

void Client::stage(const std::string& guest, const std::vector<prealloc::FillJob>& files,
                   bool may_grow, const launch::ProgressSink& progress) {
    Request request{Request::Kind::stage, {}, may_grow};
    request.order.guest = guest;
    request.order.files = files;
    exchange(request, [&](const Reply& reply, Channel&) {
        if (reply.kind == Reply::Kind::progress) {
            progress(reply.progress);
        }
    });
}

std::uint64_t Client::drain(const std::string& guest) {
    Request request{Request::Kind::drain};
    request.order.guest = guest;
    return exchange(request, [](const Reply&, Channel&) {}).bytes;
}

std::uint64_t Client::drain(const std::string& guest, const StockPart& part) {
    Request request{Request::Kind::drain_part};
    request.order.guest = guest;
    request.part = part;
    try {
        return exchange(request, [](const Reply&, Channel&) {}).bytes;
    } catch (const Error& error) {
        if (!prealloc::contains(error.what(), "unknown kind")) {
            throw;
        }
        throw Error("the service at " + socket_ +
                    " is too old to drain a part of its stock, and has drained nothing; restart "
                    "it after an upgrade, or drain without --size, --node and --page-size");
    }
}

} // namespace service
