#include "service/server/session.hpp"

#include "prealloc/cpu_claims.hpp"
#include "prealloc/sizes.hpp"
#include "service/server/supply.hpp"

#include <unistd.h>

namespace service {
namespace {

using namespace std::chrono_literals;
using Kind = Request::Kind;

constexpr auto time_to_ask = 2s;
constexpr auto silence_on_a_lease = 30s;
constexpr auto time_between_reports = 100ms;

/// Bounds the work that a request can cause by what the host could ever hold.
void check_size(const std::vector<prealloc::FillJob>& files) {
    const auto host_bytes = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::getpagesize();
    std::uint64_t bytes = 0;
    for (const auto& job : files) {
        bytes += job.size;
        if (job.page_size <= static_cast<std::uint64_t>(::getpagesize()) || bytes > host_bytes) {
            throw prealloc::Error(
                "the request is for more memory than this host has, or not for hugepages");
        }
    }
}

Reply reply_to(const std::exception& error) {
    if (dynamic_cast<const prealloc::OutOfPages*>(&error) != nullptr) {
        return {Reply::Kind::out_of_pages, error.what()};
    }
    const bool is_growth = dynamic_cast<const launch::CannotGrow*>(&error) != nullptr;
    return {is_growth ? Reply::Kind::cannot_grow : Reply::Kind::error, error.what()};
}

Task<> wait_until(std::function<bool()> condition) {
    co_await Until(condition);
}

Task<> change(Stock& stock, std::function<void(StockIndex&)> decide) {
    co_await stock.change(decide);
}

} // namespace

Task<> Session::run() {
    std::optional<Reply> failure;
    bool is_understood = false;
    try {
        for (bool goes_on = true; goes_on;) {
            const std::chrono::seconds limit = lease_ ? silence_on_a_lease : time_to_ask;
            is_understood = false;
            const std::optional<Request> request = co_await client_.receive(limit);
            is_understood = has_asked_ = true;
            if (request) {
                co_await answer(*request);
            }
            goes_on = request && request->kind == Kind::stock && lease_;
        }
    } catch (const std::exception& error) {
        failure = reply_to(error);
        failure->message.insert(0, is_understood ? "" : "it refuses the request: ");
    }
    lease_.reset();
    if (failure) {
        co_await client_.send(*failure);
    }
}

Task<> Session::refuse(std::string why) {
    return client_.send({Reply::Kind::error, std::move(why)});
}

Task<> Session::answer(Request request) {
    check_size(request.order.files);
    if (request.kind == Kind::stock) {
        return list_stock(request.holds);
    }
    if (request.kind == Kind::supply) {
        return supply(std::move(request.order));
    }
    if (request.kind == Kind::fill) {
        throw prealloc::Error("no order on this connection is waiting to be filled");
    }
    if (!is_trusted_) {
        throw prealloc::Error("a member of guest-group may only take memory for a launch; run "
                              "this as root, or as a member of the service's group");
    }
    lease_.reset();
    return request.kind == Kind::stage ? stage(std::move(request)) : drain(std::move(request));
}

Task<> Session::list_stock(bool holds) {
    if (holds || lease_) {
        lease_ = parts_.stock.hold();
        while (!parts_.stock.is_settled()) {
            co_await report_on(wait_until([&] { return parts_.stock.is_settled(); }));
        }
    }
    Reply reply;
    reply.stock = parts_.stock.entries();
    reply.is_leased = lease_ != nullptr;
    const prealloc::CpuClaims claims;
    co_await client_.send(reply, claims.descriptor());
}

Task<> Session::supply(launch::Order order) {
    lease_ = parts_.stock.hold();
    Reply done;
    {
        Supply supply(std::move(order), peer_, client_, parts_.stock);
        supply.admit(parts_.keep_warm, is_trusted_);
        co_await report_on(supply.prepare(), [&] { return supply.progress(); });
        co_await supply.hand_over();
        done.bytes = supply.warm_bytes();
        done.is_leased = supply.fills_behind();
        if (done.is_leased) {
            co_await client_.send(done);
            lease_.reset();
            co_await fill_behind(supply);
            done.is_leased = false;
        }
    }
    co_await client_.send(done);
}

Task<> Session::fill_behind(Supply& supply) {
    try {
        const std::optional<Request> request = co_await client_.receive(silence_on_a_lease);
        if (request && request->kind == Kind::fill) {
            co_await report_on(supply.fill_behind(), [&] { return supply.progress(); });
        }
    } catch (const std::exception&) { // the client fills whatever is left
    }
    co_await supply.let_go();
}

Task<> Session::stage(Request request) {
    peer_.confine(request.order.files);
    if (request.order.files.empty()) {
        throw prealloc::Error("the request names no file");
    }
    StockIndex::Guest guest;
    co_await report_on(change(parts_.stock, [&](StockIndex& index) {
        guest = index.add({request.order.guest, false, request.may_grow, true}, request.order.files,
                          parts_.settings.max_stock);
    }));
    co_await report_on(wait_until([&] { return !guest->is_staging() || client_.is_dismissed(); }),
                       [&] { return parts_.stager.progress(*guest); });
    guest->is_awaited = false;
    if (client_.is_hung_up() && !guest->replaces_stock) {
        co_await parts_.stock.change([&](StockIndex& index) { index.remove(is(*guest), ""); });
    }
    if (guest->state == StagedGuest::State::short_of_pages) {
        throw prealloc::OutOfPages(guest->failure);
    }
    const Reply done;
    co_await client_.send(done);
}

Task<> Session::drain(Request request) {
    const std::string& name = request.order.guest;
    const auto matches = [&](const StagedGuest& guest) {
        return name.empty() || guest.name == name;
    };
    Reply done;
    co_await report_on(change(parts_.stock, [&](StockIndex& index) {
        const std::string why = "the memory was drained while it was being staged";
        if (request.kind == Kind::drain) {
            parts_.keep_warm.forget(name);
            done.bytes = index.remove(matches, why);
        } else {
            done.bytes = index.give_up(request.part, matches, why);
        }
    }));
    co_await client_.send(done);
}

Task<> Session::report_on(Task<> work, std::function<prealloc::FillProgress()> progress) {
    while (!work.is_done()) {
        const Trigger due = Trigger::after(time_between_reports);
        co_await Until([&] { return work.is_done() || due.has_fired(); });
        if (!work.is_done()) {
            Reply report{Reply::Kind::progress};
            report.progress = progress ? progress() : prealloc::FillProgress();
            co_await client_.send(report);
        }
    }
    work.result();
}

} // namespace service
