#pragma once

#include "service/loop.hpp"
#include "service/words.hpp"

// layouts.json in the state directory. Both calls may block on the disk.
#include <set>

namespace service {

/// Whatever is there and cannot be read is moved aside.
[[nodiscard]] Layouts read_layouts(const std::string& directory, const Log& log);
void write_layouts(const std::string& directory, const Layouts& layouts,
                   const std::set<std::string>& domains);

/// Those of the guests that libvirt had when the layouts were written.
[[nodiscard]] std::set<std::string> read_domain_names(const std::string& directory);

} // namespace service
