# They expect a scrape job named "breastcad".
groups:
  - name: breastcad
    rules:
      - alert: BreastcadDown
        expr: up{job="breastcad"} == 0 or absent(up{job="breastcad"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The node or its database is not answering. Run `breastcad check`.

      - alert: BreastcadRoleMissing
        expr: breastcad_processes{role!="web"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No {{ $labels.role }} is running.

      - alert: BreastcadProcessFailing
        expr: breastcad_failing_processes > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A process cannot do one of its duties. `breastcad status` names it.

      - alert: BreastcadDiskFull
        expr: breastcad_disk_free_bytes <= breastcad_disk_reserve_bytes
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The disk is full, and images are being refused.

      - alert: BreastcadDiskLow
        expr: breastcad_disk_free_bytes < 0.1 * breastcad_disk_size_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Less than a tenth of the disk is free.

      - alert: BreastcadDestinationDown
        expr: breastcad_destination_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Results cannot be stored at {{ $labels.destination }}. They wait until it is back.

      - alert: BreastcadQueueBehind
        expr: breastcad_oldest_queued_seconds > 900 unless breastcad_paused == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A job has waited {{ $value | humanizeDuration }} for a worker.

      - alert: BreastcadLeftPaused
        expr: breastcad_paused == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The queue has been paused for an hour.

      - alert: BreastcadJobsFailed
        expr: breastcad_open_failures > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Failed jobs that nobody has retried or deleted: {{ $value }}."

      - alert: BreastcadCannotStore
        expr: breastcad_storage_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The data directory cannot store an image.

      - alert: BreastcadStudyOverdue
        expr: breastcad_overdue_jobs > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A study has been receiving for over 30 minutes.

      - alert: BreastcadModelWarning
        expr: breastcad_model_warnings > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Monitoring has a {{ $labels.kind }} warning. See the Monitoring page or `breastcad status`.
