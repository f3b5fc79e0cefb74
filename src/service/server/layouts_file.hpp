#pragma once

#include "service/protocol.hpp"
#include "service/server/loop.hpp"

// layouts.json in the state directory. Both calls may block on the disk.
namespace service {

/// Whatever is there and cannot be read is moved aside.
[[nodiscard]] Layouts read_layouts(const std::string& directory, const Log& log);
void write_layouts(const std::string& directory, const Layouts& layouts);

} // namespace service
