#pragma once

#include "libvirt/domain.hpp"
#include "libvirt/hypervisor.hpp"
#include "prealloc/system/error.hpp"

#include <chrono>
#include <memory>
#include <optional>

namespace libvirt {

/// libvirt cannot be asked at all, as opposed to having refused one question.
class Unreachable : public prealloc::Error {
public:
    using Error::Error;
};

class Hypervisor;

/// One connection to libvirt, with a limit on each wait for it. Every failure is a
/// `prealloc::Error` of one line with a remedy.
class Connection {
public:
    /// Turning a domain into a command line needs the right to write, but changes nothing.
    enum class Access { read, write };
    /// For each answer. libvirt probes a QEMU that is new to it, which can take most of a minute.
    static constexpr std::chrono::seconds usual_patience{120};

    /// An empty `uri` stands for $LIBVIRT_DEFAULT_URI, or else the system instance.
    Connection(std::string uri, Access access, std::chrono::seconds patience = usual_patience);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    /// Every domain, by name.
    [[nodiscard]] std::vector<Domain> domains();
    /// These, in this order and each once. A UUID will do for a name.
    [[nodiscard]] std::vector<Domain> domains(const std::vector<std::string>& names);

    [[nodiscard]] std::optional<Domain> find(const std::string& name);
    /// Those of all domains, by name.
    [[nodiscard]] std::vector<DomainId> ids();

    /// Its next start, which is from its managed save if it has one. These two need `write`.
    [[nodiscard]] Start start_of(const Domain& domain);
    [[nodiscard]] Start start_of_xml(const std::string& xml);

    /// The <emulator> in each of its snapshots, by the snapshot's name.
    [[nodiscard]] std::map<std::string, std::string> snapshots(const Domain& domain);
    /// Changes nothing else, and nothing at all unless the emulator is still `from`.
    void set_emulator(const Domain& domain, Copy copy, const std::string& from,
                      const std::string& to);

private:
    /// `question` must own what it uses, as it is left running if libvirt gives no answer.
    template <typename Question>
    auto ask(Question question);

    std::string uri_;
    std::chrono::seconds patience_;
    std::shared_ptr<Hypervisor> hypervisor_; ///< null once libvirt has been silent for too long
};

} // namespace libvirt
