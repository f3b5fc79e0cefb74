#pragma once

#include "service/server/connection.hpp"
#include "service/server/filler.hpp"
#include "service/server/keep_warm.hpp"

namespace service {

/// One launch's order, from its arrival until its files have left the service.
class Supply {
public:
    Supply(launch::Order order, const Peer& peer, Connection& client, Stock& stock)
        : order_(std::move(order)), peer_(peer), client_(client), stock_(stock), filler_(stock) {}

    /// Throws if the peer may not have what it asks for.
    void admit(KeepWarm& keep_warm, bool is_trusted);
    /// Grows the pools, takes the files, makes room, and fills. If that fails, it frees them.
    Task<> prepare();
    /// Afterwards the service holds no copy of any file, unless it is to fill them behind the
    /// guest.
    Task<> hand_over();
    [[nodiscard]] bool fills_behind() const { return fills_behind_; }
    /// Fills until the files are full, or the client speaks or hangs up.
    Task<> fill_behind();
    /// Closes the files, which must be left as they are: they are a guest's RAM by now.
    Task<> let_go();

    [[nodiscard]] prealloc::FillProgress progress() { return filler_.progress(); }
    [[nodiscard]] std::uint64_t warm_bytes() const { return warm_bytes_; }

private:
    Task<> grow_pools();
    Task<> take_files();
    Task<> make_room();
    Task<> fill();
    void give_files_to_peer();
    Task<> free_files();

    launch::Order order_;
    const Peer& peer_;
    Connection& client_;
    Stock& stock_;
    Filler filler_;
    std::vector<StockFile> files_;
    std::set<Lifeline> lifelines_;
    std::uint64_t warm_bytes_ = 0;
    bool fills_behind_ = false;
};

} // namespace service
