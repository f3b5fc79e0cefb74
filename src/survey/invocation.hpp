#pragma once

#include "config/arguments.hpp"
#include "config/configuration.hpp"
#include "survey/request.hpp"

namespace survey {

/// A QEMU command line with the choices that the configuration and the flags make for it.
struct Invocation {
    config::Configuration configuration;
    config::Choices choices;
    Request request; ///< without its program
};

/// A faulty default configuration turns the launcher off, since it may have meant to, and a guest
/// must still start. If any flag is given, someone is asking for more, and it throws instead.
[[nodiscard]] Invocation read_invocation(const config::Arguments& arguments);

/// The file to execute for the command line's first word. A link to the launcher stands for the
/// QEMU that the configuration names, or else for the next of that name on `PATH`.
[[nodiscard]] std::string real_qemu(const config::Configuration& configuration,
                                    const std::string& name, bool is_wrapper);

} // namespace survey
