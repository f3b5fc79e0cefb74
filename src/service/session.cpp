#include "service/session.hpp"

#include "prealloc/claims/cpu_claims.hpp"
#include "prealloc/system/error.hpp"
#include "service/supply.hpp"

#include <chrono>

#include <unistd.h>

namespace service {
namespace {

using Kind = Request::Kind;

constexpr std::chrono::seconds time_to_ask{2};

/// Refuses a request for more memory than the host has, which bounds the work that it can cause.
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

Task<> list_stock(Connection& client, Stock& stock, bool is_leased) {
    while (is_leased && !stock.is_settled()) {
        co_await client.report_until([&] { return stock.is_settled(); });
    }
    const Reply reply{.stock = stock.entries()};
    const prealloc::CpuClaims claims;
    co_await client.send(reply, claims.descriptor());
}

Task<Reply> stage(Request request, Connection& client, Parts parts) {
    client.peer.confine(request.order.files);
    if (request.order.files.empty()) {
        throw prealloc::Error("the request names no file");
    }
    StockIndex::Guest guest;
    co_await client.report_on(parts.stock.change([&](StockIndex& index) {
        guest = index.add({request.order.guest, false, request.may_grow, true}, request.order.files,
                          parts.settings.max_stock);
    }));
    co_await client.report_until([&] { return !guest->is_staging() || client.is_dismissed; },
                                 [&] { return parts.stager.progress(*guest); });
    guest->is_awaited = false;
    if ((client.is_dismissed || client.channel.is_hung_up()) && !guest->replaces_stock) {
        co_await parts.stock.change([&](StockIndex& index) { index.remove(is(*guest), ""); });
    }
    if (guest->state == StagedGuest::State::short_of_pages) {
        throw prealloc::OutOfPages(guest->failure);
    }
    co_return Reply();
}

Task<Reply> drain(Request request, Connection& client, Parts parts) {
    const std::string& name = request.order.guest;
    const auto matches = [&](const StagedGuest& guest) {
        return name.empty() || guest.name == name;
    };
    Reply done;
    co_await client.report_on(parts.stock.change([&](StockIndex& index) {
        const std::string why = "the memory was drained while it was being staged";
        if (request.part == StockPart{}) {
            parts.keep_warm.forget(name);
            done.bytes = index.remove(matches, why);
        } else {
            done.bytes = index.give_up(request.part, matches, why);
        }
    }));
    co_return done;
}

/// Anything but a question about the stock.
Task<Reply> answer(Request request, Connection& client, Parts parts, Stock::Token& lease) {
    check_size(request.order.files);
    check_size(request.order.layout);
    if (request.kind == Kind::supply) {
        lease = parts.stock.pause();
        return supply(std::move(request.order), client, parts.stock, parts.keep_warm);
    }
    if (request.kind == Kind::leave_cgroup) {
        return on_worker([peer = client.peer] {
            peer.leave_emulator_cgroup();
            return Reply();
        });
    }
    if (!client.peer.is_trusted) {
        throw prealloc::Error("a member of guest-group may only take memory for a launch; run "
                              "this as root, or as a member of the service's group");
    }
    lease.reset();
    return (request.kind == Kind::stage ? stage : drain)(std::move(request), client, parts);
}

} // namespace

Task<> run_session(Connection& client, Parts parts) {
    Reply last;
    try {
        Stock::Token lease;
        Request request = co_await client.receive(time_to_ask);
        while (request.kind == Kind::stock) {
            lease = request.wants_lease ? parts.stock.pause() : lease;
            co_await list_stock(client, parts.stock, lease != nullptr);
            if (!lease) {
                co_return;
            }
            request = co_await client.receive(silence_on_a_lease);
        }
        last = co_await answer(std::move(request), client, parts, lease);
    } catch (const prealloc::OutOfPages& error) {
        last = {Reply::Kind::out_of_pages, error.what()};
    } catch (const prealloc::CannotGrow& error) {
        last = {Reply::Kind::cannot_grow, error.what()};
    } catch (const std::exception& error) {
        last = {Reply::Kind::error, error.what()};
    }
    co_await client.send(last);
}

} // namespace service
