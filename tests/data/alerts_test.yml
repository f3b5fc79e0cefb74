# For "promtool test rules". Each host or guest that must stay quiet is beside one that must not.
rule_files: [../../tools/packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'qemu_prealloc_service_up{instance="died"}', values: 1 1 0x30}
      - {series: 'qemu_prealloc_service_up{instance="restarted"}', values: 1x17 0 0 0 1x9}
      - {series: 'qemu_prealloc_service_up{instance="never-ran"}', values: 0x30}
      - {series: 'qemu_prealloc_configuration_valid{instance="broken"}', values: 1 0x30}
      - {series: 'qemu_prealloc_configuration_valid{instance="valid"}', values: 1x30}
      - {series: 'qemu_prealloc_history_readable{instance="blind"}', values: 0x30}
      - {series: 'qemu_prealloc_history_readable{instance="sees"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="QemuPreallocServiceDown", instance="died"}', value: 1}
          - {labels: '{alertname="QemuPreallocConfigurationInvalid", instance="broken"}', value: 1}
          - {labels: '{alertname="QemuPreallocHistoryUnreadable", instance="blind"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'qemu_prealloc_recent_refusals{guest="refused"}', values: 2x5}
      - {series: 'qemu_prealloc_last_start_seconds{guest="refused", kind="refused"}', values: 40x5}
      - {series: 'qemu_prealloc_last_start_timestamp_seconds{guest="refused"}', values: 0x5}
      - {series: 'qemu_prealloc_recent_refusals{guest="mended"}', values: 1x5}
      - {series: 'qemu_prealloc_recent_fallbacks{guest="mended"}', values: 1x5}
      - {series: 'qemu_prealloc_last_start_fallback{guest="mended"}', values: 0x5}
      - {series: 'qemu_prealloc_last_start_seconds{guest="mended", kind="cold"}', values: 2x5}
      - {series: 'qemu_prealloc_last_start_timestamp_seconds{guest="mended"}', values: 0x5}
      - {series: 'qemu_prealloc_recent_refusals{guest="given-up"}', values: 0x5}
      - {series: 'qemu_prealloc_last_start_seconds{guest="given-up", kind="refused"}', values: 1x5}
      - {series: 'qemu_prealloc_recent_fallbacks{guest="fell-back"}', values: 1x5}
      - {series: 'qemu_prealloc_last_start_fallback{guest="fell-back"}', values: 1x5}
      - {series: 'qemu_prealloc_last_start_seconds{guest="slow", kind="cold"}', values: 45x5}
      - {series: 'qemu_prealloc_last_start_timestamp_seconds{guest="slow"}', values: 0x5}
      - {series: 'qemu_prealloc_last_start_seconds{guest="gpu", kind="cold"}', values: 1x5}
      - {series: 'qemu_prealloc_last_start_ready_seconds{guest="gpu", kind="cold"}', values: 90x5}
      - {series: 'qemu_prealloc_last_start_timestamp_seconds{guest="gpu"}', values: 0x5}
      - {series: 'qemu_prealloc_last_start_seconds{guest="long-ago", kind="cold"}', values: 45x5}
      - {series: 'qemu_prealloc_last_start_timestamp_seconds{guest="long-ago"}', values: -90000x5}
    promql_expr_test:
      - expr: count by (alertname, guest) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="QemuPreallocStartRefused", guest="refused"}', value: 1}
          - {labels: '{alertname="QemuPreallocStartFellBack", guest="fell-back"}', value: 1}
          - {labels: '{alertname="QemuPreallocStartSlow", guest="slow"}', value: 1}
          - {labels: '{alertname="QemuPreallocStartSlow", guest="gpu"}', value: 1}
    alert_rule_test:
      - alertname: QemuPreallocStartSlow
        eval_time: 3m
        exp_alerts:
          - exp_labels: {guest: slow, kind: cold, severity: info}
            exp_annotations:
              summary: slow took 45 s to start. qemu-prealloc history says in which phase.
          - exp_labels: {guest: gpu, kind: cold, severity: info}
            exp_annotations:
              summary: gpu took 90 s to start. qemu-prealloc history says in which phase.
