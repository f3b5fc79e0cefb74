#pragma once

#include "libvirt/domain.hpp"

#include <nlohmann/json.hpp>

#include <optional>

// What passes between `Connection` and the gateway program. Both come from one build, so the format
// is private. It is CBOR, which unlike JSON carries any bytes.
namespace libvirt {

using Message = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DomainId, name, uuid)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Domain, name, uuid, emulator, running_emulator, saved_emulator,
                                   unreadable_save, uses_hugepages, preallocates,
                                   cpus_without_numatune)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Start, name, uuid, argv, environment, emulator_cpus, vcpu_cpus,
                                   vcpu_pins, memory_mode, memory_nodes, cell_nodes, asks_numad,
                                   runs_as_root)

/// False if the other side has gone.
bool send_message(int socket, const Message& message);
/// Nothing if the other side has gone.
[[nodiscard]] std::optional<Message> receive_message(int socket);

} // namespace libvirt
