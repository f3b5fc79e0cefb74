#pragma once

#include "config/service_options.hpp"
#include "libvirt/domain.hpp"
#include "service/peer.hpp"
#include "service/stock.hpp"

namespace service {

/// Stages the memory of guests that are kept warm, whenever they are not running.
///
/// It remembers what each was last started with, on disk too. For one that has not been started
/// through the service yet, it asks libvirt.
class KeepWarm {
public:
    KeepWarm(const config::ServiceSettings& settings, Stock& stock, const Log& log)
        : settings_(settings), stock_(stock), log_(log) {}

    /// Looks at every guest that the settings keep. Call at the start, and when they have changed.
    Task<> review();
    /// Call for every launch. Returns the lifeline whose closing shows the guest's end, which is
    /// empty if no guest is kept warm.
    [[nodiscard]] prealloc::Descriptor guest_starts(const Order& order, const Peer& launcher);
    /// Stages nothing for that guest until it has been started again. With no name, only drops
    /// the stagings that have not begun.
    void forget(const std::string& guest);

    /// Gives back the stock of a domain that is unwrapped, renamed or undefined; keeps new ones.
    Task<> follow_definitions();
    Task<> save_layouts();
    [[nodiscard]] bool is_saved() const { return saved_version_ == version_; }

private:
    /// The staging that a guest is due. If there are two reasons to stage it, the later value
    /// counts.
    enum class Staging { none, unless_stocked, afresh };

    struct Watch {
        std::string guest;
        prealloc::Descriptor process;
        prealloc::Descriptor lifeline;
        pid_t launcher = 0;
    };

    struct Question {
        std::string domain;
        bool is_outdated = false;
    };

    Task<> watch(Watch guest);
    /// Watches every running QEMU, as the end of any may free pages, wrapped or not.
    Task<> watch_running_guests();
    Task<> keep_all_warm(std::set<std::string> guests, Staging staging);
    Task<> keep_warm(std::string guest);
    /// If its definition `has_changed` so that no stock can serve it, stock from `warm` is freed
    /// too.
    Task<> ask_libvirt(std::string guest, bool has_changed);
    /// Asks again if `follow_definitions` acts on a new definition before libvirt has answered: an
    /// answer about the old one would undo that.
    Task<std::optional<libvirt::Start>> current_start_of(std::string domain);
    Task<> stage(std::string guest);
    [[nodiscard]] bool is_due(const std::string& guest) const;

    const config::ServiceSettings& settings_;
    Stock& stock_;
    const Log& log_;
    Events definitions_;
    Layouts layouts_;
    std::set<std::string> domains_; ///< the guests in `layouts_` that are or were domains
    std::string read_from_;         ///< the state directory
    unsigned version_ = 0;
    unsigned saved_version_ = 0;
    std::list<Watch> watches_;
    std::list<Question> questions_;           ///< that libvirt has yet to answer
    std::map<std::string, Staging> to_stage_; ///< until the guest is staged or drained
    std::set<std::string> unplanned_;         ///< whose layout is to come from libvirt
    std::set<std::string> postponed_;         ///< over the cap when last tried
    std::set<std::string> drained_;           ///< since the last review began; "" is all
};

} // namespace service
