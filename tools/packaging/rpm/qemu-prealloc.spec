%global units %{name}.service %{name}-govern.service
# libvirt looks for hooks when it reloads. One that is not running stays so.
%global reload_libvirt for daemon in libvirtd virtqemud; do systemctl reload $daemon.service >/dev/null 2>&1 || :; done

Name:           qemu-prealloc
Version:        0.1.0
Release:        1%{?dist}
Summary:        Starts QEMU guests with their hugepages filled in parallel
# The project states no licence, and rpm insists on this tag. The value is SPDX's for "not stated".
License:        NOASSERTION
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  cmake >= 3.22
BuildRequires:  gcc-c++
BuildRequires:  make
BuildRequires:  cli11-devel >= 2
BuildRequires:  fmt-devel
BuildRequires:  json-devel >= 3.10
BuildRequires:  numactl-devel
BuildRequires:  tbb-devel >= 2021.4
BuildRequires:  tomlplusplus-devel >= 3
BuildRequires:  pkgconfig(libsystemd)
BuildRequires:  pkgconfig(libvirt)
BuildRequires:  pkgconfig(libxml-2.0)
BuildRequires:  scdoc
BuildRequires:  systemd-rpm-macros

Requires:       coreutils sed
Requires(preun): coreutils findutils grep sed
Requires(postun): findutils
Recommends:     qemu-kvm-core
# SELinux is not required, but a policy that comes in the same transaction must be there first.
OrderWithRequires(post): policycoreutils selinux-policy-base

%description
A launcher and libvirt emulator wrapper that zeroes a guest's hugepages from
the CPUs of their own NUMA nodes, pins the vCPUs, and becomes QEMU. It comes
with an optional service that keeps zeroed memory ready, and with a policy
module for SELinux.

%package devel
Summary:        Library that fills hugepages in parallel, node by node
Provides:       %{name}-static = %{version}-%{release}
Requires:       fmt-devel%{?_isa}
Requires:       numactl-devel%{?_isa}
Requires:       tbb-devel%{?_isa}

%description devel
The static library behind %{name}, with its headers and CMake files, for
other virtual machine monitors.

%prep
%autosetup

%build
%cmake -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=12
%cmake_build

%install
%cmake_install
install -D -p -m 644 %{buildroot}%{_datadir}/%{name}/config.toml \
    %{buildroot}%{_sysconfdir}/%{name}/config.toml
rm %{buildroot}%{_datadir}/%{name}/apparmor %{buildroot}%{_datadir}/%{name}/config.toml
install -d %{buildroot}%{_sbindir} %{buildroot}%{_sysconfdir}/libvirt/hooks/qemu.d
mv %{buildroot}%{_datadir}/%{name}/libvirt-hook %{buildroot}%{_sbindir}/%{name}-hook
ln -s ../../../..%{_sbindir}/%{name}-hook %{buildroot}%{_sysconfdir}/libvirt/hooks/qemu.d/%{name}
install -d %{buildroot}%{_sharedstatedir}/%{name} %{buildroot}%{_sharedstatedir}/%{name}-emulators

%check
# The test suites need root and hugepages.
test "$(%{buildroot}%{_bindir}/%{name} --version)" = "%{name} %{version}"

%post
%{_datadir}/%{name}/selinux-module install || :
%systemd_post %{units}
%{reload_libvirt}

%preun
%systemd_preun %{units}
if [ $1 -eq 0 ]; then
    %{_datadir}/%{name}/warn-of-removal || :
    %{_datadir}/%{name}/selinux-module remove || :
fi

%postun
%systemd_postun_with_restart %{units}
if [ $1 -eq 0 ]; then
    find /run/%{name}-pins -delete 2>/dev/null || :
    %{reload_libvirt}
fi

%triggerin -- qemu-kvm-core, qemu-system-x86-core, qemu-system-aarch64-core, qemu-system-ppc-core, qemu-system-s390x-core
# QEMU has changed. libvirt probes it again once the wrapper's ctime moves. Its mtime must stay.
touch -a -c %{_bindir}/%{name} || :

%files
%doc %{_docdir}/%{name}/
%dir %{_sysconfdir}/%{name}
%config(noreplace) %{_sysconfdir}/%{name}/config.toml
%dir %{_sysconfdir}/libvirt/hooks/qemu.d
%{_sysconfdir}/libvirt/hooks/qemu.d/%{name}
%{_bindir}/%{name}
%{_sbindir}/%{name}-hook
%{_libexecdir}/%{name}/
%{_datadir}/%{name}/
%dir %{_datadir}/bash-completion
%dir %{_datadir}/bash-completion/completions
%{_datadir}/bash-completion/completions/%{name}
%dir %{_datadir}/selinux
%dir %{_datadir}/selinux/packages
%{_datadir}/selinux/packages/qemu_prealloc.cil
%{_mandir}/man1/%{name}.1*
%{_mandir}/man5/%{name}.conf.5*
%{_unitdir}/%{name}.service
%{_unitdir}/%{name}-govern.service
%{_presetdir}/50-%{name}.preset
%dir %attr(0700,root,root) %{_sharedstatedir}/%{name}
%dir %{_sharedstatedir}/%{name}-emulators

%files devel
%doc docs/development.md
%{_includedir}/prealloc/
%{_libdir}/libprealloc.a
%{_libdir}/cmake/prealloc/

%changelog
* Fri Dec 25 2026 qemu-prealloc - 0.1.0-1
- First package
