#pragma once

#include "prealloc/system/descriptor.hpp"

#include <sys/types.h>

#include <vector>

namespace bench {

/// A process that dies with this object, or with us.
class Child {
public:
    /// It inherits `passed`, if that is given, as descriptor `passed_as`.
    explicit Child(const std::vector<std::string>& argv, int passed = -1);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child();

    static constexpr int passed_as = 3;

    [[nodiscard]] pid_t pid() const { return pid_; }
    /// Waits for it to end, and throws with its last words unless it succeeded.
    void require_success();
    /// What it has written to standard error.
    [[nodiscard]] std::string last_words() const;

private:
    prealloc::Descriptor errors_;
    pid_t pid_ = -1;
};

} // namespace bench
