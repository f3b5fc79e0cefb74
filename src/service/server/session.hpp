#pragma once

#include "service/server/connection.hpp"
#include "service/server/keep_warm.hpp"
#include "service/server/stager.hpp"

namespace service {

class Supply;

/// The parts of the service that a session works with.
struct Parts {
    const Settings& settings;
    Stock& stock;
    Stager& stager;
    KeepWarm& keep_warm;
};

/// One client's connection: a request, or a lease and the requests that are made under it.
class Session {
public:
    Session(prealloc::Descriptor socket, Peer peer, bool is_trusted, Parts parts)
        : client_(std::move(socket)), peer_(std::move(peer)), is_trusted_(is_trusted),
          parts_(parts) {}

    /// Every failure goes to the client.
    Task<> run();
    Task<> refuse(std::string why);

    /// True until its first request has arrived in full.
    [[nodiscard]] bool is_asking() const { return !has_asked_ && !client_.is_dismissed(); }
    [[nodiscard]] pid_t pid() const { return peer_.pid; }
    void dismiss() { client_.dismiss(); }

private:
    Task<> answer(Request request);
    Task<> list_stock(bool holds);
    Task<> supply(launch::Order order);
    Task<> fill_behind(Supply& supply);
    Task<> stage(Request request);
    Task<> drain(Request request);
    /// Tells the client ten times a second that `work` is going on.
    Task<> report_on(Task<> work, std::function<prealloc::FillProgress()> progress = nullptr);

    Connection client_;
    Peer peer_;
    bool is_trusted_;
    Parts parts_;
    bool has_asked_ = false;
    Stock::Token lease_;
};

} // namespace service
