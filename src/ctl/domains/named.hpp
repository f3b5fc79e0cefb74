#pragma once

#include "config/arguments.hpp"
#include "libvirt/connection.hpp"
#include "survey/invocation.hpp"

namespace ctl {

inline const config::Flag domain_flag{"domain", "NAME",
                                      "a libvirt domain, in place of a command line"};
inline const config::Flag guest_flag{"domain", "NAME",
                                     "a libvirt domain, or a running guest's name or PID"};
inline const config::Flag xml_flag{"xml", "FILE", "the same, from a file of domain XML"};
inline const config::Flag connect_flag{
    "connect", "URI", "which libvirt; default $LIBVIRT_DEFAULT_URI, or qemu:///system"};

/// One --domain or --xml.
struct DomainSource {
    bool is_file = false;
    std::string text;
};

/// All of them, in order. Throws if a command line is given too, or --connect without any.
[[nodiscard]] std::vector<DomainSource> domain_sources(const config::Arguments& arguments);

/// The start of the domain in a file. An error names the file.
[[nodiscard]] libvirt::Start start_in_file(libvirt::Connection& connection,
                                           const std::string& path);

/// The launch that the wrapper would make of it, under the configuration and the flags.
[[nodiscard]] survey::Invocation invocation_of(const libvirt::Start& start,
                                               config::Arguments arguments);

/// A domain that one --domain or --xml names.
struct NamedDomain {
    libvirt::Start start;
    survey::Invocation invocation;
    bool is_running = false;
};
/// Throws unless there is just one source.
[[nodiscard]] NamedDomain read_domain(const std::vector<DomainSource>& sources,
                                      const config::Arguments& arguments);

} // namespace ctl
