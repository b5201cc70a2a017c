# Alerts for Berth. docs/monitoring.md says how to load them, and how to point runbook_url at your copy of the pages.
# A page needs a person now, and a ticket within a day or two.
groups:
  - name: berth-availability
    rules:
      - alert: BerthNoQuorum
        expr: |
          max by (berth_cluster) (berth_member_serving) == 0
          or max by (berth_cluster) (etcd_server_has_leader{job="berth-etcd"}) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: 'No member of {{ $labels.berth_cluster }} serves, so writes fail.'
          runbook_url: docs/runbooks/no-quorum.md

      # Discovery drops a dead instance, so a cluster is remembered for a day. The last line is for having none at all.
      - alert: BerthSilent
        expr: |
          (
            group by (berth_cluster) (last_over_time(up{job="berth"}[1d]))
            unless on (berth_cluster) berth_agent_live == 1
          )
          or absent_over_time(up{job="berth"}[1d])
        for: 3m
        labels: {severity: page}
        annotations:
          summary: 'No agent of {{ or $labels.berth_cluster "any cluster" }} is heard from, so no other alert can be trusted.'
          runbook_url: docs/runbooks/silence.md

      - alert: BerthAgentDown
        expr: |
          max by (berth_cluster, instance) (up{job="berth"}) == 0
          or max by (berth_cluster, instance) (berth_agent_live) == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: 'The agent on {{ $labels.instance }} of {{ $labels.berth_cluster }} does not answer.'
          runbook_url: docs/runbooks/silence.md

      # A cluster of one never tolerates any.
      - alert: BerthNoFailureTolerated
        expr: |
          max by (berth_cluster) (berth_failures_tolerated) == 0
          unless on (berth_cluster) max by (berth_cluster) (berth_voters_wanted) == 1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: 'Writes work in {{ $labels.berth_cluster }}, and one more failure would stop them.'
          runbook_url: docs/runbooks/member-down.md

      - alert: BerthMemberDown
        expr: |
          max by (berth_cluster) (berth_voters_serving) < max by (berth_cluster) (berth_voters_wanted)
          or max by (berth_cluster) (berth_voters_serving) < max by (berth_cluster) (berth_voters)
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: 'Only {{ $value }} voters of {{ $labels.berth_cluster }} serve.'
          runbook_url: docs/runbooks/member-down.md

      - alert: BerthFenced
        expr: |
          max by (berth_cluster) (berth_last_fence_timestamp_seconds)
          > min by (berth_cluster) (min_over_time(berth_last_fence_timestamp_seconds[1h]))
        labels: {severity: ticket}
        annotations:
          summary: 'An instance of {{ $labels.berth_cluster }} was fenced.'
          runbook_url: docs/runbooks/member-down.md

      - alert: BerthEtcdRestarting
        expr: round(increase(berth_etcd_starts_total[15m])) > 3
        labels: {severity: ticket}
        annotations:
          summary: 'etcd keeps restarting on {{ $labels.berth }} of {{ $labels.berth_cluster }}.'
          runbook_url: docs/runbooks/member-down.md

  - name: berth-data
    rules:
      - alert: BerthTwoClusters
        expr: count by (berth_cluster) (group by (berth_cluster, cluster_id) (berth_member_info)) > 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: 'The members of {{ $labels.berth_cluster }} answer with different cluster IDs.'
          runbook_url: docs/runbooks/divergence.md

      - alert: BerthDataDiffers
        expr: |
          sum by (berth_cluster) (increase(berth_hash_mismatches_total[1h])) > 0
          or max by (berth_cluster) (berth_waiting{reason="hashes_differ"})
        labels: {severity: page}
        annotations:
          summary: 'The members of {{ $labels.berth_cluster }} hold different data.'
          runbook_url: docs/runbooks/divergence.md

      - alert: BerthCorruptAlarm
        expr: max by (berth_cluster) (berth_member_alarm{alarm="CORRUPT"}) == 1
        labels: {severity: page}
        annotations:
          summary: 'etcd has raised CORRUPT in {{ $labels.berth_cluster }}, and refuses writes.'
          runbook_url: docs/runbooks/divergence.md

      - alert: BerthRestored
        expr: max by (berth_cluster) (berth_epoch) > min by (berth_cluster) (min_over_time(berth_epoch[1h]))
        labels: {severity: page}
        annotations:
          summary: 'A restore, a recovery or a switch has opened epoch {{ $value }} of {{ $labels.berth_cluster }}.'
          runbook_url: docs/runbooks/restored.md

      - alert: BerthVolumeFailing
        expr: |
          max by (berth_cluster, berth, reason) (
            berth_waiting{reason=~"disk_failing|damaged_volume|damaged_data|foreign_volume"}
          )
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: 'The volume of {{ $labels.berth }} of {{ $labels.berth_cluster }} is in trouble: {{ $labels.reason }}.'
          runbook_url: docs/runbooks/volumes.md

      - alert: BerthVolumesMismatched
        expr: min by (berth_cluster) (berth_volumes_missing + berth_volumes_stray) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.berth_cluster }} has a member without a volume, or a used volume without a member.'
          runbook_url: docs/runbooks/volumes.md

  - name: berth-backups
    rules:
      # By revision and not by age, so an idle cluster is never behind.
      - alert: BerthBackupBehind
        expr: |
          max by (berth_cluster) (berth_member_revision offset 15m) > max by (berth_cluster) (berth_backup_saved_revision)
          and min by (berth_cluster) (berth_backup_unsaved_revisions) > 0
        labels: {severity: page}
        annotations:
          summary: 'A write to {{ $labels.berth_cluster }} has waited 15 minutes for its backup.'
          runbook_url: docs/runbooks/backups.md

      - alert: BerthBackupChainBroken
        expr: |
          max by (berth_cluster) (berth_backup_enabled * berth_member_serving) == 1
          unless on (berth_cluster) berth_backup_complete_timestamp_seconds
        for: 15m
        labels: {severity: page}
        annotations:
          summary: 'No agent of {{ $labels.berth_cluster }} is adding to a chain of backups that can be restored.'
          runbook_url: docs/runbooks/backups.md

      - alert: BerthBackupProofFailed
        expr: max by (berth_cluster) (berth_waiting{reason="proof_failed"})
        labels: {severity: page}
        annotations:
          summary: 'The backups of {{ $labels.berth_cluster }} failed their trial restore.'
          runbook_url: docs/runbooks/backups.md

      - alert: BerthBackupUnproven
        expr: min by (berth_cluster) (berth_backup_unproven_seconds) > 7 * 86400
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: 'No backup of {{ $labels.berth_cluster }} has been proven for {{ $value | humanizeDuration }}.'
          runbook_url: docs/runbooks/backups.md

  - name: berth-space
    rules:
      - alert: BerthNoSpace
        expr: max by (berth_cluster) (berth_member_alarm{alarm="NOSPACE"}) == 1
        labels: {severity: page}
        annotations:
          summary: 'The database of {{ $labels.berth_cluster }} is full, and etcd refuses writes.'
          runbook_url: docs/runbooks/database-full.md

      - alert: BerthDatabaseNearlyFull
        expr: max by (berth_cluster) (berth_database_size_bytes / berth_database_quota_bytes) > 0.9
        for: 5m
        labels: {severity: page}
        annotations:
          summary: 'The database of {{ $labels.berth_cluster }} takes {{ $value | humanizePercentage }} of its quota.'
          runbook_url: docs/runbooks/database-full.md

      # Below half the quota, a steep rise is more likely a first load.
      - alert: BerthDatabaseFillingUp
        expr: |
          max by (berth_cluster) (
            predict_linear(berth_database_size_bytes[1h], 4 * 3600) > berth_database_quota_bytes
            and berth_database_size_bytes > berth_database_quota_bytes / 2
          )
        for: 15m
        labels: {severity: page}
        annotations:
          summary: 'At this rate the database of {{ $labels.berth_cluster }} is full within four hours.'
          runbook_url: docs/runbooks/database-full.md

      - alert: BerthDatabaseLarge
        expr: max by (berth_cluster) (berth_database_size_bytes / berth_database_quota_bytes) > 0.7
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: 'The database of {{ $labels.berth_cluster }} takes {{ $value | humanizePercentage }} of its quota.'
          runbook_url: docs/runbooks/database-full.md

      - alert: BerthDiskNearlyFull
        expr: max by (berth_cluster, berth) (1 - berth_volume_free_bytes / berth_volume_size_bytes) > 0.9
        for: 5m
        labels: {severity: page}
        annotations:
          summary: 'The volume of {{ $labels.berth }} of {{ $labels.berth_cluster }} is {{ $value | humanizePercentage }} full.'
          runbook_url: docs/runbooks/disk-full.md

      - alert: BerthNoRoomToDefragment
        expr: max by (berth_cluster, berth) (berth_defrag_room_needed_bytes - berth_volume_free_bytes) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: 'The volume of {{ $labels.berth }} of {{ $labels.berth_cluster }} is {{ $value | humanize1024 }}B short of the room for a defragmentation.'
          runbook_url: docs/runbooks/disk-full.md

  - name: berth-certificates
    rules:
      # A certificate is renewed with a third of its life left, so a short one counts only once it is past that.
      - alert: BerthCertificateExpiring
        expr: |
          min by (berth_cluster, role, name) (
            berth_certificate_expiry_timestamp_seconds - time() < 7 * 86400 < berth_certificate_lifetime_seconds * 0.25
          )
        for: 5m
        labels: {severity: page}
        annotations:
          summary: 'The {{ $labels.role }} certificate {{ with $labels.name }}{{ . }} {{ end }}of {{ $labels.berth_cluster }} has {{ $value | humanizeDuration }} left.'
          runbook_url: docs/runbooks/certificates.md

      - alert: BerthCertificateExpiresSoon
        expr: |
          min by (berth_cluster, role, name) (
            berth_certificate_expiry_timestamp_seconds - time() < 30 * 86400 < berth_certificate_lifetime_seconds * 0.3
            or berth_certificate_expiry_timestamp_seconds{role=~".+_ca"} - time() < 365 * 86400 < berth_certificate_lifetime_seconds * 0.3
          )
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: 'The {{ $labels.role }} certificate {{ with $labels.name }}{{ . }} {{ end }}of {{ $labels.berth_cluster }} has {{ $value | humanizeDuration }} left.'
          runbook_url: docs/runbooks/certificates.md

  - name: berth-operations
    rules:
      - alert: BerthOperationStuck
        expr: max by (berth_cluster, operation) (berth_operation_age_seconds)
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: 'The {{ $labels.operation }} in {{ $labels.berth_cluster }} has lasted {{ $value | humanizeDuration }}.'
          runbook_url: docs/runbooks/stuck.md

      # The reasons that are left out were asked for, or have an alert of their own.
      - alert: BerthWaiting
        expr: |
          max by (berth_cluster, instance, berth, reason) (
            berth_waiting{reason!~"spare|paused|outside_window|soaking|adopting|proof_failed|hashes_differ"}
          )
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: 'The agent on {{ $labels.instance }} of {{ $labels.berth_cluster }} keeps waiting: {{ $labels.reason }}.'
          runbook_url: docs/runbooks/stuck.md

      - alert: BerthPaused
        expr: max by (berth_cluster) (berth_paused) == 1
        for: 1d
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.berth_cluster }} has been paused for a day, and does not heal meanwhile.'
          runbook_url: docs/runbooks/stuck.md

      - alert: BerthMixedVersions
        expr: |
          count by (berth_cluster) (group by (berth_cluster, etcd_version) (berth_member_info)) > 1
          or count by (berth_cluster) (group by (berth_cluster, version) (berth_agent_info)) > 1
        for: 1d
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.berth_cluster }} has run {{ $value }} versions of etcd, or of the agent, for a day.'
          runbook_url: docs/runbooks/stuck.md

      - alert: BerthAwsThrottled
        expr: |
          sum by (berth_cluster, instance, action) (rate(berth_aws_throttles_total[5m]))
          / sum by (berth_cluster, instance, action) (rate(berth_aws_calls_total[5m])) > 0.1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: 'AWS throttles {{ $labels.action }} on {{ $labels.instance }} of {{ $labels.berth_cluster }}.'
          runbook_url: docs/runbooks/aws.md

      - alert: BerthAwsFailing
        expr: |
          sum by (berth_cluster, instance, action) (rate(berth_aws_errors_total{kind!="refused"}[5m]))
          / sum by (berth_cluster, instance, action) (rate(berth_aws_calls_total[5m])) > 0.5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.action }} is denied or unanswered on {{ $labels.instance }} of {{ $labels.berth_cluster }}.'
          runbook_url: docs/runbooks/aws.md

  - name: berth-speed
    rules:
      - alert: BerthDiskSlow
        expr: |
          histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{job="berth-etcd"}[5m])) > 0.01
          or histogram_quantile(0.99, rate(etcd_disk_backend_commit_duration_seconds_bucket{job="berth-etcd"}[5m])) > 0.025
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: 'One sync in a hundred takes {{ $value | humanizeDuration }} on {{ $labels.instance }} of {{ $labels.berth_cluster }}.'
          runbook_url: docs/runbooks/slow.md

      # An operation moves the leadership on purpose.
      - alert: BerthElections
        expr: |
          max by (berth_cluster) (round(increase(etcd_server_leader_changes_seen_total{job="berth-etcd"}[1h]))) > 3
          unless on (berth_cluster) count_over_time(berth_operation_age_seconds[1h])
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.berth_cluster }} has changed its leader {{ $value }} times in an hour.'
          runbook_url: docs/runbooks/slow.md
