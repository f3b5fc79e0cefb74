#include "launch/inheritance.hpp"

#include "companion/handshake.hpp"
#include "prealloc/system/child.hpp"
#include "prealloc/system/error.hpp"
#include "survey/program.hpp"

#include <cerrno>

#include <fcntl.h>
#include <unistd.h>

namespace launch {
namespace {

void move_to_or_above(prealloc::Descriptor& file, int lowest) {
    file = prealloc::Descriptor(::fcntl(file.get(), F_DUPFD_CLOEXEC, lowest));
    if (!file) {
        prealloc::throw_errno("pass QEMU a file");
    }
}

void leave_open(Inheritance& inheritance) {
    // First out of the way, as a file may now have the number that another is to get.
    const auto& numbered = inheritance.numbered;
    const int above = numbered.empty() ? STDERR_FILENO + 1 : numbered.rbegin()->first + 1;
    if (inheritance.tracer) {
        move_to_or_above(inheritance.tracer, above);
    }
    for (auto& file : inheritance.unnumbered) {
        move_to_or_above(file, above);
        ::fcntl(file.get(), F_SETFD, 0);
    }
    for (auto& [number, file] : inheritance.numbered) {
        move_to_or_above(file, above);
    }
    for (const auto& [number, file] : numbered) {
        if (::dup2(file.get(), number) < 0) {
            prealloc::throw_errno("pass QEMU a file");
        }
    }
}

} // namespace

void become(const std::string& program, const qemu::Argv& argv, Inheritance inheritance,
            const ProcessState& state) {
    const auto arguments = prealloc::exec_array(argv);
    try {
        leave_open(inheritance);
        state.restore();
        ::execvp(program.c_str(), arguments.data());
        if (inheritance.tracer && (errno == EPERM || errno == EACCES)) {
            throw prealloc::Error("a security policy forbids tracing QEMU");
        }
        survey::refuse_program(program, errno);
    } catch (const prealloc::Error&) {
        if (inheritance.tracer) {
            companion::dismiss_tracer(inheritance.tracer.get());
        }
        for (const auto& [number, file] : inheritance.numbered) {
            ::fcntl(number, F_SETFD, FD_CLOEXEC); // another of our objects may own that number
        }
        throw;
    }
}

} // namespace launch
