#include "warm/client.hpp"

#include "prealloc/huge_file.hpp"
#include "prealloc/pools/pool_loan.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/progress_deadline.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

namespace warm {
namespace {

using prealloc::Error;

/// How long the service may take over a simple question.
constexpr std::chrono::milliseconds first_wait{500};

/// Whoever supplies a guest's memory could keep a copy, so it must be someone we trust already.
void check_server(const Channel& channel, const std::string& path) {
    const auto server = credentials_of_peer(channel.descriptor());
    struct stat directory {};
    if (!server || ::stat(prealloc::parent_directory(path).c_str(), &directory) != 0 ||
        (server->uid != 0 && server->uid != ::geteuid() && server->uid != directory.st_uid)) {
        throw Error("it is run by neither root, this user, nor the owner of its directory");
    }
}

void check_files(const Delivery& delivery, const Order& order) {
    if (!delivery.files.empty() && delivery.files.size() != order.files.size()) {
        throw Error("it sent only some of the files");
    }
    for (std::size_t index = 0; index < delivery.files.size(); ++index) {
        const int fd = delivery.files[index].get();
        const prealloc::FillJob& job = order.files[index];
        if (prealloc::file_size(fd) != job.size || prealloc::page_size_of(fd) != job.page_size ||
            prealloc::present_bytes(fd) != job.size) {
            throw Error("it sent a file that is not full, or not of the size ordered");
        }
        prealloc::check_reopening(fd, O_RDWR);
    }
}

/// Notices a service that sends progress but makes none. Freed stock counts too: it shows in the
/// pools.
prealloc::ProgressSink stall_check(const prealloc::PoolCounts& growth) {
    // The service gives up on its keeper first, so that the error names the one that is stuck.
    const auto limit = growth.empty() ? stall_limit : stall_limit + prealloc::PoolLoan::patience;
    return [=, work = prealloc::ProgressDeadline(limit),
            freeing = prealloc::ProgressDeadline(stall_limit)](
               const prealloc::FillProgress& progress) mutable {
        const bool is_freeing = !freeing.has_passed(prealloc::unreserved_bytes());
        if (work.has_passed(prealloc::pages_in_pools(growth) + done_bytes(progress)) &&
            !is_freeing) {
            throw Error(fmt::format("it has made no progress for {} s", limit.count()), ETIMEDOUT);
        }
    };
}

} // namespace

Reply Client::exchange(const Request& request, const Listener& listener) {
    Reply reply;
    try {
        // The service ends a lease that has been silent for long.
        const bool is_leased = lease_ && !lease_->is_hung_up();
        Channel channel = is_leased ? std::move(*lease_) : Channel::connect(socket_, first_wait);
        lease_.reset();
        check_server(channel, socket_);
        const auto wait = request.kind == Request::Kind::stock && !request.wants_lease
                              ? first_wait
                              : silence_limit;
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
        if (request.kind == Request::Kind::stock && (request.wants_lease || is_leased)) {
            lease_ = std::move(channel);
        }
    } catch (const Error& error) {
        throw Failure("cannot use the service at " + socket_ + ": " + error.what(), error.code());
    }
    if (reply.kind == Reply::Kind::out_of_pages) {
        throw prealloc::OutOfPages(reply.message);
    }
    if (reply.kind == Reply::Kind::cannot_grow) {
        throw prealloc::CannotGrow(reply.message);
    }
    return reply;
}

bool Client::is_absent() const {
    return socket_.empty() || (::access(socket_.c_str(), F_OK) != 0 && errno == ENOENT);
}

std::optional<std::vector<StockEntry>> Client::stock() {
    return is_absent() ? std::nullopt
                       : std::optional(exchange({}, [](const Reply&, Channel&) {}).stock);
}

std::optional<StockAnswer> Client::count_stock(Count count) {
    if (is_absent()) {
        return std::nullopt;
    }
    const Request request{.wants_lease = count == Count::leased};
    StockAnswer answer;
    const auto check = stall_check({});
    const auto listener = [&](const Reply& reply, Channel& channel) {
        if (reply.kind == Reply::Kind::done) {
            answer = {reply.stock, channel.take_file()};
        } else if (reply.kind == Reply::Kind::progress) {
            check({});
        }
    };
    exchange(request, listener);
    return answer;
}

Delivery Client::deliver(const Order& order, const prealloc::ProgressSink& progress) {
    Delivery delivery;
    const auto check = stall_check(order.growth);
    exchange({Request::Kind::supply, order}, [&](const Reply& reply, Channel& channel) {
        if (reply.kind == Reply::Kind::progress) {
            check(reply.progress);
            progress(reply.progress);
        } else if (reply.kind == Reply::Kind::lifeline) {
            delivery.lifelines.push_back(channel.take_file());
        } else if (reply.kind == Reply::Kind::file && delivery.files.size() < order.files.size()) {
            delivery.files.push_back(channel.take_file());
            delivery.found.push_back(reply.found);
        } else if (reply.kind == Reply::Kind::done) {
            check_files(delivery, order);
            delivery.warm_bytes = reply.bytes;
        }
    });
    lease_.reset();
    return delivery;
}

void Client::leave_emulator_cgroup() {
    exchange({Request::Kind::leave_cgroup}, [](const Reply&, Channel&) {});
}

void Client::stage(const Order& order, bool may_grow, const prealloc::ProgressSink& progress) {
    exchange({Request::Kind::stage, order, may_grow}, [&](const Reply& reply, Channel&) {
        if (reply.kind == Reply::Kind::progress) {
            progress(reply.progress);
        }
    });
}

std::uint64_t Client::drain(const std::string& guest, const StockPart& part) {
    return exchange({.kind = Request::Kind::drain, .order = {guest}, .part = part},
                    [](const Reply&, Channel&) {})
        .bytes;
}

} // namespace warm
