#pragma once

#include "libvirt/domain.hpp"
#include "libvirt/xml.hpp"

#include <functional>

namespace libvirt {

/// What the definition itself says, which needs no right to write.
void read_memory_backing(const Xml& xml, Domain& domain);

/// How the domain would start. `to_native` turns XML into libvirt's shell line.
[[nodiscard]] Start start_from(Xml domain,
                               const std::function<std::string(const std::string&)>& to_native);

} // namespace libvirt
