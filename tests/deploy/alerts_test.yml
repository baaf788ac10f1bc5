rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: a healthy node fires no alert
    interval: 1m
    input_series:
      - { series: 'up{job="breastcad"}', values: 1+0x90 }
      - { series: 'breastcad_processes{role="worker"}', values: 1+0x90 }
      - { series: 'breastcad_destination_up{destination="pacs"}', values: 1+0x60 0+0x5 1+0x25 }
      - { series: breastcad_disk_free_bytes, values: 50+0x90 }
      - { series: breastcad_disk_size_bytes, values: 100+0x90 }
      - { series: breastcad_disk_reserve_bytes, values: 1+0x90 }
      - { series: breastcad_oldest_queued_seconds, values: 0+0x30 0+60x59 }
      - { series: breastcad_paused, values: 0+0x30 1+0x59 }
      - { series: breastcad_storage_up, values: 1+0x90 }
      - { series: breastcad_overdue_jobs, values: 0+0x90 }
      - { series: 'breastcad_model_warnings{kind="drift"}', values: 0+0x90 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: [] }

  - name: every fault fires its alert
    interval: 1m
    input_series:
      - { series: 'up{job="breastcad"}', values: 1+0x70 0+0x10 }
      - { series: 'breastcad_processes{role="worker"}', values: 0+0x80 }
      - { series: breastcad_failing_processes, values: 1+0x80 }
      - { series: 'breastcad_destination_up{destination="pacs"}', values: 0+0x80 }
      - { series: breastcad_disk_free_bytes, values: 1+0x80 }
      - { series: breastcad_disk_size_bytes, values: 100+0x80 }
      - { series: breastcad_disk_reserve_bytes, values: 1+0x80 }
      - { series: breastcad_oldest_queued_seconds, values: 1000+0x80 }
      - { series: breastcad_paused, values: 0+0x14 1+0x65 }
      - { series: breastcad_open_failures, values: 2+0x80 }
      - { series: breastcad_storage_up, values: 0+0x80 }
      - { series: breastcad_overdue_jobs, values: 1+0x80 }
      - { series: 'breastcad_model_warnings{kind="drift"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count(count_over_time(ALERTS{alertstate="firing"}[80m]))
        eval_time: 80m
        exp_samples: [{ labels: "{}", value: 12 }]
