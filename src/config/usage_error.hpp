#pragma once

#include <stdexcept>

namespace config {

/// A mistake on the command line or in the configuration.
class UsageError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

} // namespace config
