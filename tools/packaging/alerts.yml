# Example alerts for what "qemu-prealloc status --prometheus" prints. Name this file under
# rule_files in prometheus.yml, and copy it first if you want other limits.
groups:
  - name: qemu-prealloc
    rules:
      # The service is optional, so this is only for a host where it ran within the last day.
      - alert: QemuPreallocServiceDown
        expr: qemu_prealloc_service_up == 0 and max_over_time(qemu_prealloc_service_up[1d]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The service does not answer, so no start is warm. Run qemu-prealloc doctor.

      - alert: QemuPreallocConfigurationInvalid
        expr: qemu_prealloc_configuration_valid == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The configuration has a mistake, so guests start as under plain QEMU. Run qemu-prealloc doctor.

      # These three end once the guest has started well, or a day after its last start.
      - alert: QemuPreallocStartRefused
        expr: >
          qemu_prealloc_recent_refusals > 0
          and ignoring (kind) qemu_prealloc_last_start_seconds{kind="refused"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.guest }} was not started. qemu-prealloc history says why."

      - alert: QemuPreallocStartFellBack
        expr: qemu_prealloc_recent_fallbacks > 0 and qemu_prealloc_last_start_fallback == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guest }} started without the launcher's help. qemu-prealloc history says why."

      # Of a start that was not timed, the launcher's part is known.
      - alert: QemuPreallocStartSlow
        expr: >
          (qemu_prealloc_last_start_ready_seconds or qemu_prealloc_last_start_seconds{kind!="refused"}) > 30
          and ignoring (kind) time() - qemu_prealloc_last_start_timestamp_seconds < 86400
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.guest }} took {{ $value }} s to start. qemu-prealloc history says in which phase."

      # Without the journal, the three alerts above stay silent.
      - alert: QemuPreallocHistoryUnreadable
        expr: qemu_prealloc_history_readable == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Past starts cannot be read. Run qemu-prealloc history as the user that collects the metrics.
