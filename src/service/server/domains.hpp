#pragma once

#include "plan/settings.hpp"
#include "qemu/command_line.hpp"
#include "service/protocol.hpp"
#include "service/server/loop.hpp"

#include <set>

// What the service learns from the system instance of libvirt.
namespace service {

/// None if libvirt cannot be asked.
Task<std::set<std::string>> domain_names();

/// The command line that libvirt would start a domain with; empty if it does not say.
Task<qemu::Argv> domain_command_line(std::string domain);

enum class Emulator { launcher, script, other };
[[nodiscard]] Emulator kind_of_emulator(const std::string& path);

/// The files that the line's launch would order, once the pools have room for it. This may block.
[[nodiscard]] std::vector<prealloc::FillJob> layout_of(const qemu::Argv& line,
                                                       const std::string& guest,
                                                       const plan::Settings& settings,
                                                       std::vector<StockEntry> stock);

} // namespace service
