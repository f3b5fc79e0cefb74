#include "service/session.hpp"

#include "prealloc/cpu_claims.hpp"
#include "service/crews.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <set>
#include <utility>

namespace service {
namespace {

using namespace std::chrono_literals;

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

} // namespace

Session::Session(Channel channel, Peer peer, Stockroom& room, KeepWarm& keeper,
                 const std::atomic<bool>& closing)
    : channel_(std::move(channel)), peer_(std::move(peer)), room_(room), keeper_(keeper),
      closing_(closing) {}

void Session::serve(Request request) {
    Reply last;
    std::optional<prealloc::CpuClaims> claims;
    std::thread heart;
    try {
        heart = std::thread([this] { beat_until_done(); });
        check_size(request.order.files);
        if (request.kind == Request::Kind::supply) {
            last = supply(std::move(request.order));
        } else if (request.kind == Request::Kind::stage) {
            last = stage(std::move(request));
        } else if (request.kind == Request::Kind::stock) {
            last.stock = room_.entries();
            claims.emplace();
        } else {
            keeper_.forget(request.order.guest);
            last.bytes = room_.drain(request.order.guest);
        }
    } catch (const prealloc::OutOfPages& error) {
        last = {Reply::Kind::out_of_pages, error.what()};
    } catch (const launch::CannotGrow& error) {
        last = {Reply::Kind::cannot_grow, error.what()};
    } catch (const std::exception& error) {
        last = {Reply::Kind::error, error.what()};
    }
    // By now the service holds no copy of any file, and no mapping.
    send(last, claims ? claims->descriptor() : -1);
    if (heart.joinable()) {
        heart.join();
    }
}

Reply Session::supply(launch::Order order) {
    if (!order.files.empty()) {
        peer_.confine(order.files);
    }
    if (peer_.has_hugetlb_limit(order.files)) {
        for (const auto& job : std::exchange(order.files, {})) {
            for (const auto& [node, pages] : pages_of(job)) {
                order.pages_to_free[{job.page_size, node}] += pages;
            }
        }
    }
    std::set<Lifeline> lifelines{keeper_.guest_starts(order.guest, order.files)};
    const Stockroom::Pause pause(room_);
    if (!order.growth.empty()) {
        lifelines.insert(grow_within_reason(order.growth, {})); // the client holds the pools' lock
    }
    std::list<StockFile> files = room_.take(pause, order.guest, order.files, order.pages_to_free);
    Reply done;
    for (const StockFile& file : files) {
        done.bytes += file.bytes_held();
        lifelines.insert(file.lifelines.begin(), file.lifelines.end());
    }
    top_up(files, order);
    lifelines.erase(nullptr);
    for (const Lifeline& lifeline : lifelines) {
        send({Reply::Kind::lifeline}, lifeline->get());
    }
    for (const StockFile& file : files) {
        hand_over(file);
    }
    return done;
}

void Session::top_up(std::list<StockFile>& files, const launch::Order& order) {
    std::vector<StockFile*> unready;
    std::vector<prealloc::FillJob> jobs;
    for (StockFile& file : files) {
        if (!file.is_ready()) {
            unready.push_back(&file);
            jobs.push_back(file.layout());
        }
    }
    if (jobs.empty()) {
        return;
    }
    prealloc::Fill fill(std::move(jobs), order_crews(order));
    do {
        report(fill.progress());
    } while (!fill.wait_for(100ms));
    const auto seen = fill.finish();
    for (std::size_t index = 0; index < seen.size(); ++index) {
        unready[index]->record(seen[index]);
    }
}

void Session::hand_over(const StockFile& file) {
    // QEMU opens the file afresh, as the client's user.
    const int fd = file.layout().fd;
    if (::fchmod(fd, S_IRUSR | S_IWUSR) != 0 ||
        (peer_.uid != ::geteuid() && ::fchown(fd, peer_.uid, peer_.gid) != 0)) {
        prealloc::throw_errno("give a file to user", std::to_string(peer_.uid));
    }
    Reply reply{Reply::Kind::file};
    reply.found = file.found();
    send(reply, fd);
}

Reply Session::stage(Request request) {
    peer_.confine(request.order.files);
    if (request.order.files.empty()) {
        throw prealloc::Error("the request names no file");
    }
    const auto batch =
        room_.stage(request.order.guest, request.order.files, false, request.may_grow);
    for (bool ended = false; !ended;) {
        prealloc::FillProgress progress;
        ended = room_.wait_for(*batch, 100ms, progress);
        if (channel_.is_hung_up()) {
            room_.abandon(*batch);
            break;
        }
        report(std::move(progress));
    }
    return {};
}

void Session::send(const Reply& reply, int fd) {
    const std::scoped_lock lock(mutex_);
    if (reply.kind >= Reply::Kind::done) {
        done_ = true;
        finished_.notify_all();
    }
    try {
        if (!client_gone_) {
            channel_.send(encode(reply), 2s, fd);
        }
    } catch (const prealloc::Error&) {
        client_gone_ = true;
    }
}

void Session::beat_until_done() {
    std::unique_lock lock(mutex_);
    while (!finished_.wait_for(lock, 100ms, [&] { return done_; })) {
        Reply beat{Reply::Kind::progress};
        beat.progress = progress_;
        lock.unlock();
        send(beat);
        lock.lock();
    }
}

void Session::report(prealloc::FillProgress progress) {
    const std::scoped_lock lock(mutex_);
    if (client_gone_ || closing_) {
        throw prealloc::Error("it is stopping");
    }
    progress_ = std::move(progress);
}

} // namespace service
