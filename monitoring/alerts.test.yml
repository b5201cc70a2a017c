# promtool test rules monitoring/alerts.test.yml
#
# Each test has one sample a minute. It checks that its alert is quiet until the hold is over, fires, and clears.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: BerthNoQuorum
    interval: 1m
    input_series:
      - {series: 'berth_member_serving{berth_cluster="prod", berth="etcd-0"}', values: 0x14 1x9}
      - {series: 'berth_member_serving{berth_cluster="prod", berth="etcd-1"}', values: 1x4 0x19}
    promql_expr_test:
      - {eval_time: 4m, expr: &q1 'count(ALERTS{alertname="BerthNoQuorum", alertstate="firing"})'}
      - {eval_time: 5m, expr: *q1}
      - {eval_time: 6m, expr: *q1, exp_samples: [{value: 1}]}
      - {eval_time: 14m, expr: *q1, exp_samples: [{value: 1}]}
      - {eval_time: 15m, expr: *q1}
    alert_rule_test:
      - eval_time: 6m
        alertname: BerthNoQuorum
        exp_alerts:
          - exp_labels: {berth_cluster: prod, severity: page}
            exp_annotations:
              summary: No member of prod serves, so writes fail.
              runbook_url: docs/runbooks/no-quorum.md

  - name: BerthNoQuorum by etcd alone
    interval: 1m
    input_series:
      - {series: 'etcd_server_has_leader{berth_cluster="prod", job="berth-etcd"}', values: 1x4 0x9 1x9}
    promql_expr_test:
      - {eval_time: 5m, expr: &q2 'count(ALERTS{alertname="BerthNoQuorum", alertstate="firing"})'}
      - {eval_time: 6m, expr: *q2, exp_samples: [{value: 1}]}
      - {eval_time: 15m, expr: *q2}

  - name: BerthSilent
    interval: 1m
    input_series:
      - {series: 'up{berth_cluster="prod", job="berth"}', values: 1x4 0x9 1x9}
      - {series: 'berth_agent_live{berth_cluster="prod"}', values: 1x4 stale _x9 1x9}
    promql_expr_test:
      - {eval_time: 7m, expr: &q3 'count(ALERTS{alertname="BerthSilent", alertstate="firing"})'}
      - {eval_time: 8m, expr: *q3, exp_samples: [{value: 1}]}
      - {eval_time: 14m, expr: *q3, exp_samples: [{value: 1}]}
      - {eval_time: 15m, expr: *q3}

  - name: BerthSilent when discovery has dropped every instance
    interval: 1m
    input_series:
      - {series: 'up{berth_cluster="prod", job="berth"}', values: 1x4 stale _x119 1x9}
      - {series: 'berth_agent_live{berth_cluster="prod"}', values: 1x4 stale _x119 1x9}
    promql_expr_test:
      - {eval_time: 7m, expr: &q4 'count(ALERTS{alertname="BerthSilent", alertstate="firing"})'}
      - {eval_time: 8m, expr: *q4, exp_samples: [{value: 1}]}
      - {eval_time: 2h, expr: *q4, exp_samples: [{value: 1}]}
      - {eval_time: 125m, expr: *q4}

  - name: BerthSilent when the loops hang
    interval: 1m
    input_series:
      - {series: 'up{berth_cluster="prod", job="berth"}', values: 1x24}
      - {series: 'berth_agent_live{berth_cluster="prod"}', values: 1x4 0x9 1x9}
    promql_expr_test:
      - {eval_time: 7m, expr: &q5 'count(ALERTS{alertname="BerthSilent", alertstate="firing"})'}
      - {eval_time: 8m, expr: *q5, exp_samples: [{value: 1}]}
      - {eval_time: 15m, expr: *q5}

  - name: BerthSilent when nothing was ever found
    interval: 1m
    input_series:
      - {series: 'up{berth_cluster="prod", job="berth"}', values: _x10 1x9}
      - {series: 'berth_agent_live{berth_cluster="prod"}', values: _x10 1x9}
    promql_expr_test:
      - {eval_time: 2m, expr: &q6 'count(ALERTS{alertname="BerthSilent", alertstate="firing"})'}
      - {eval_time: 3m, expr: *q6, exp_samples: [{value: 1}]}
      - {eval_time: 10m, expr: *q6}
    alert_rule_test:
      - eval_time: 3m
        alertname: BerthSilent
        exp_alerts:
          - exp_labels: {job: berth, severity: page}
            exp_annotations:
              summary: No agent of any cluster is heard from, so no other alert can be trusted.
              runbook_url: docs/runbooks/silence.md

  - name: BerthAgentDown
    interval: 1m
    input_series:
      - {series: 'up{berth_cluster="prod", job="berth", instance="i-0"}', values: 1x4 0x14 1x9}
      - {series: 'up{berth_cluster="prod", job="berth", instance="i-1"}', values: 1x29}
      - {series: 'berth_agent_live{berth_cluster="prod", instance="i-1"}', values: 1x4 0x14 1x9}
    promql_expr_test:
      - {eval_time: 14m, expr: &q7 'count(ALERTS{alertname="BerthAgentDown", alertstate="firing"})'}
      - {eval_time: 15m, expr: *q7, exp_samples: [{value: 2}]}
      - {eval_time: 20m, expr: *q7}

  - name: BerthNoFailureTolerated
    interval: 1m
    input_series:
      - {series: 'berth_failures_tolerated{berth_cluster="prod"}', values: 1x4 0x19 1x9}
      - {series: 'berth_voters_wanted{berth_cluster="prod"}', values: 3x34}
    promql_expr_test:
      - {eval_time: 19m, expr: &q8 'count(ALERTS{alertname="BerthNoFailureTolerated", alertstate="firing"})'}
      - {eval_time: 20m, expr: *q8, exp_samples: [{value: 1}]}
      - {eval_time: 25m, expr: *q8}

  - name: BerthNoFailureTolerated spares a cluster of one
    interval: 1m
    input_series:
      - {series: 'berth_failures_tolerated{berth_cluster="prod"}', values: 0x59}
      - {series: 'berth_voters_wanted{berth_cluster="prod"}', values: 1x59}
    promql_expr_test:
      - {eval_time: 59m, expr: &q9 'count(ALERTS{alertname="BerthNoFailureTolerated", alertstate="firing"})'}

  - name: BerthMemberDown
    interval: 1m
    input_series:
      - {series: 'berth_voters_serving{berth_cluster="prod"}', values: 5x4 4x14 5x9}
      - {series: 'berth_voters{berth_cluster="prod"}', values: 5x4 4x14 5x9}
      - {series: 'berth_voters_wanted{berth_cluster="prod"}', values: 5x29}
    promql_expr_test:
      - {eval_time: 14m, expr: &q10 'count(ALERTS{alertname="BerthMemberDown", alertstate="firing"})'}
      - {eval_time: 15m, expr: *q10, exp_samples: [{value: 1}]}
      - {eval_time: 20m, expr: *q10}

  - name: BerthMemberDown without the record
    interval: 1m
    input_series:
      - {series: 'berth_voters_serving{berth_cluster="prod"}', values: 3x4 2x14 3x9}
      - {series: 'berth_voters{berth_cluster="prod"}', values: 3x29}
    promql_expr_test:
      - {eval_time: 14m, expr: &q11 'count(ALERTS{alertname="BerthMemberDown", alertstate="firing"})'}
      - {eval_time: 15m, expr: *q11, exp_samples: [{value: 1}]}
      - {eval_time: 20m, expr: *q11}

  - name: BerthFenced
    interval: 1m
    input_series:
      - {series: 'berth_last_fence_timestamp_seconds{berth_cluster="prod"}', values: 0x4 300x99}
    promql_expr_test:
      - {eval_time: 4m, expr: &q12 'count(ALERTS{alertname="BerthFenced", alertstate="firing"})'}
      - {eval_time: 5m, expr: *q12, exp_samples: [{value: 1}]}
      - {eval_time: 60m, expr: *q12, exp_samples: [{value: 1}]}
      - {eval_time: 66m, expr: *q12}

  - name: BerthEtcdRestarting
    interval: 1m
    input_series:
      - {series: 'berth_etcd_starts_total{berth_cluster="prod"}', values: 1x19 2 3 4 5x29}
    promql_expr_test:
      - {eval_time: 22m, expr: &q13 'count(ALERTS{alertname="BerthEtcdRestarting", alertstate="firing"})'}
      - {eval_time: 23m, expr: *q13, exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: *q13}

  - name: BerthTwoClusters
    interval: 1m
    input_series:
      - {series: 'berth_member_info{berth_cluster="prod", cluster_id="a", berth="etcd-0"}', values: 1x24}
      - {series: 'berth_member_info{berth_cluster="prod", cluster_id="a", berth="etcd-1"}', values: 1x24}
      - {series: 'berth_member_info{berth_cluster="prod", cluster_id="b"}', values: _x5 1x4 stale}
    promql_expr_test:
      - {eval_time: 6m, expr: &q14 'count(ALERTS{alertname="BerthTwoClusters", alertstate="firing"})'}
      - {eval_time: 7m, expr: *q14, exp_samples: [{value: 1}]}
      - {eval_time: 10m, expr: *q14}

  - name: BerthDataDiffers
    interval: 1m
    input_series:
      - {series: 'berth_hash_mismatches_total{berth_cluster="prod"}', values: 0x4 1x99}
    promql_expr_test:
      - {eval_time: 4m, expr: &q15 'count(ALERTS{alertname="BerthDataDiffers", alertstate="firing"})'}
      - {eval_time: 5m, expr: *q15, exp_samples: [{value: 1}]}
      - {eval_time: 60m, expr: *q15, exp_samples: [{value: 1}]}
      - {eval_time: 66m, expr: *q15}

  - name: BerthDataDiffers for as long as no member is the odd one out
    interval: 1m
    input_series:
      - {series: 'berth_waiting{berth_cluster="prod", reason="hashes_differ"}', values: _x5 1x99 stale}
    promql_expr_test:
      - {eval_time: 4m, expr: &q16 'count(ALERTS{alertname="BerthDataDiffers", alertstate="firing"})'}
      - {eval_time: 5m, expr: *q16, exp_samples: [{value: 1}]}
      - {eval_time: 100m, expr: *q16, exp_samples: [{value: 1}]}
      - {eval_time: 105m, expr: *q16}

  - name: BerthCorruptAlarm
    interval: 1m
    input_series:
      - {series: 'berth_member_alarm{berth_cluster="prod", alarm="CORRUPT"}', values: 0x4 1x4 0x9}
      - {series: 'berth_member_alarm{berth_cluster="prod", alarm="NOSPACE"}', values: 1x19}
    promql_expr_test:
      - {eval_time: 4m, expr: &q17 'count(ALERTS{alertname="BerthCorruptAlarm", alertstate="firing"})'}
      - {eval_time: 5m, expr: *q17, exp_samples: [{value: 1}]}
      - {eval_time: 10m, expr: *q17}

  - name: BerthRestored also when every instance is new
    interval: 1m
    input_series:
      - {series: 'berth_epoch{berth_cluster="prod", instance="i-0"}', values: 1x4 stale}
      - {series: 'berth_epoch{berth_cluster="prod", instance="i-1"}', values: _x10 2x99}
    promql_expr_test:
      - {eval_time: 9m, expr: &q18 'count(ALERTS{alertname="BerthRestored", alertstate="firing"})'}
      - {eval_time: 10m, expr: *q18, exp_samples: [{value: 1}]}
      - {eval_time: 60m, expr: *q18, exp_samples: [{value: 1}]}
      - {eval_time: 66m, expr: *q18}

  - name: BerthVolumeFailing
    interval: 1m
    input_series:
      - {series: 'berth_waiting{berth_cluster="prod", reason="disk_failing"}', values: _x5 1x9 stale}
      - {series: 'berth_waiting{berth_cluster="prod", reason="spare"}', values: 1x19}
    promql_expr_test:
      - {eval_time: 9m, expr: &q19 'count(ALERTS{alertname="BerthVolumeFailing", alertstate="firing"})'}
      - {eval_time: 10m, expr: *q19, exp_samples: [{value: 1}]}
      - {eval_time: 15m, expr: *q19}

  - name: BerthVolumesMismatched
    interval: 1m
    input_series:
      - {series: 'berth_volumes_missing{berth_cluster="prod"}', values: 0x4 1x19 0x29}
      - {series: 'berth_volumes_stray{berth_cluster="prod"}', values: 0x24 1x14 0x14}
    promql_expr_test:
      - {eval_time: 34m, expr: &q20 'count(ALERTS{alertname="BerthVolumesMismatched", alertstate="firing"})'}
      - {eval_time: 35m, expr: *q20, exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: *q20}

  - name: BerthBackupBehind after one write to an idle cluster
    interval: 1m
    input_series:
      - {series: 'berth_member_revision{berth_cluster="prod"}', values: 7x29 8x29}
      - {series: 'berth_backup_saved_revision{berth_cluster="prod"}', values: 7x49 8x9}
      - {series: 'berth_backup_unsaved_revisions{berth_cluster="prod"}', values: 0x29 1x19 0x9}
    promql_expr_test:
      - {eval_time: 29m, expr: &q21 'count(ALERTS{alertname="BerthBackupBehind", alertstate="firing"})'}
      - {eval_time: 44m, expr: *q21}
      - {eval_time: 45m, expr: *q21, exp_samples: [{value: 1}]}
      - {eval_time: 50m, expr: *q21}

  - name: BerthBackupBehind spares a busy cluster that keeps up
    interval: 1m
    input_series:
      - {series: 'berth_member_revision{berth_cluster="prod"}', values: 100+100x59}
      - {series: 'berth_backup_saved_revision{berth_cluster="prod"}', values: 90+100x59}
      - {series: 'berth_backup_unsaved_revisions{berth_cluster="prod"}', values: 10x59}
    promql_expr_test:
      - {eval_time: 59m, expr: &q22 'count(ALERTS{alertname="BerthBackupBehind", alertstate="firing"})'}

  - name: BerthBackupChainBroken
    interval: 1m
    input_series:
      - {series: 'berth_backup_enabled{berth_cluster="prod"}', values: 1x34}
      - {series: 'berth_member_serving{berth_cluster="prod"}', values: 1x34}
      - {series: 'berth_backup_complete_timestamp_seconds{berth_cluster="prod"}', values: 0+60x4 stale _x19 1500+60x9}
    promql_expr_test:
      - {eval_time: 19m, expr: &q23 'count(ALERTS{alertname="BerthBackupChainBroken", alertstate="firing"})'}
      - {eval_time: 20m, expr: *q23, exp_samples: [{value: 1}]}
      - {eval_time: 25m, expr: *q23}

  - name: BerthBackupChainBroken spares a cluster whose backups are off
    interval: 1m
    input_series:
      - {series: 'berth_backup_enabled{berth_cluster="prod"}', values: 0x59}
      - {series: 'berth_member_serving{berth_cluster="prod"}', values: 1x59}
    promql_expr_test:
      - {eval_time: 59m, expr: &q24 'count(ALERTS{alertname="BerthBackupChainBroken", alertstate="firing"})'}

  - name: BerthBackupProofFailed
    interval: 1m
    input_series:
      - {series: 'berth_waiting{berth_cluster="prod", reason="proof_failed"}', values: _x5 1x4 stale}
      - {series: 'berth_waiting{berth_cluster="prod", reason="proof_skipped"}', values: 1x19}
    promql_expr_test:
      - {eval_time: 4m, expr: &q25 'count(ALERTS{alertname="BerthBackupProofFailed", alertstate="firing"})'}
      - {eval_time: 5m, expr: *q25, exp_samples: [{value: 1}]}
      - {eval_time: 10m, expr: *q25}

  - name: BerthBackupUnproven
    interval: 1m
    input_series:
      - {series: 'berth_backup_unproven_seconds{berth_cluster="prod"}', values: 604560+60x24 0+60x9}
    promql_expr_test:
      - {eval_time: 19m, expr: &q26 'count(ALERTS{alertname="BerthBackupUnproven", alertstate="firing"})'}
      - {eval_time: 20m, expr: *q26, exp_samples: [{value: 1}]}
      - {eval_time: 25m, expr: *q26}

  - name: BerthNoSpace
    interval: 1m
    input_series:
      - {series: 'berth_member_alarm{berth_cluster="prod", alarm="NOSPACE"}', values: 0x4 1x4 0x9}
      - {series: 'berth_member_alarm{berth_cluster="prod", alarm="CORRUPT"}', values: 1x19}
    promql_expr_test:
      - {eval_time: 4m, expr: &q27 'count(ALERTS{alertname="BerthNoSpace", alertstate="firing"})'}
      - {eval_time: 5m, expr: *q27, exp_samples: [{value: 1}]}
      - {eval_time: 10m, expr: *q27}

  - name: BerthDatabaseNearlyFull
    interval: 1m
    input_series:
      - {series: 'berth_database_size_bytes{berth_cluster="prod"}', values: 90x9 91x9 50x9}
      - {series: 'berth_database_quota_bytes{berth_cluster="prod"}', values: 100x29}
    promql_expr_test:
      - {eval_time: 14m, expr: &q28 'count(ALERTS{alertname="BerthDatabaseNearlyFull", alertstate="firing"})'}
      - {eval_time: 15m, expr: *q28, exp_samples: [{value: 1}]}
      - {eval_time: 20m, expr: *q28}

  - name: BerthDatabaseFillingUp
    interval: 1m
    input_series:
      - {series: 'berth_database_size_bytes{berth_cluster="prod"}', values: 400+5x59 700x99}
      - {series: 'berth_database_quota_bytes{berth_cluster="prod"}', values: 1000x159}
    promql_expr_test:
      - {eval_time: 35m, expr: &q29 'count(ALERTS{alertname="BerthDatabaseFillingUp", alertstate="firing"})'}
      - {eval_time: 36m, expr: *q29, exp_samples: [{value: 1}]}
      - {eval_time: 2h, expr: *q29}

  - name: BerthDatabaseLarge
    interval: 1m
    input_series:
      - {series: 'berth_database_size_bytes{berth_cluster="prod"}', values: 70x19 71x19 50x9}
      - {series: 'berth_database_quota_bytes{berth_cluster="prod"}', values: 100x49}
    promql_expr_test:
      - {eval_time: 34m, expr: &q30 'count(ALERTS{alertname="BerthDatabaseLarge", alertstate="firing"})'}
      - {eval_time: 35m, expr: *q30, exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: *q30}

  - name: BerthDiskNearlyFull
    interval: 1m
    input_series:
      - {series: 'berth_volume_free_bytes{berth_cluster="prod"}', values: 11x9 9x9 50x9}
      - {series: 'berth_volume_size_bytes{berth_cluster="prod"}', values: 100x29}
    promql_expr_test:
      - {eval_time: 14m, expr: &q31 'count(ALERTS{alertname="BerthDiskNearlyFull", alertstate="firing"})'}
      - {eval_time: 15m, expr: *q31, exp_samples: [{value: 1}]}
      - {eval_time: 20m, expr: *q31}

  - name: BerthNoRoomToDefragment
    interval: 1m
    input_series:
      - {series: 'berth_volume_free_bytes{berth_cluster="prod"}', values: 30x4 29x34 50x9}
      - {series: 'berth_defrag_room_needed_bytes{berth_cluster="prod"}', values: 30x49}
    promql_expr_test:
      - {eval_time: 34m, expr: &q32 'count(ALERTS{alertname="BerthNoRoomToDefragment", alertstate="firing"})'}
      - {eval_time: 35m, expr: *q32, exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: *q32}

  - name: BerthCertificateExpiring at 7 days of 30
    interval: 1m
    input_series:
      - {series: 'berth_certificate_expiry_timestamp_seconds{berth_cluster="prod", role="client", name="api"}', values: 605070x14 2592000x9}
      - {series: 'berth_certificate_lifetime_seconds{berth_cluster="prod", role="client", name="api"}', values: 2592000x24}
    promql_expr_test:
      - {eval_time: 9m, expr: &q33 'count(ALERTS{alertname="BerthCertificateExpiring", alertstate="firing"})'}
      - {eval_time: 10m, expr: *q33, exp_samples: [{value: 1}]}
      - {eval_time: 15m, expr: *q33}
    alert_rule_test:
      - eval_time: 10m
        alertname: BerthCertificateExpiring
        exp_alerts:
          - exp_labels: {berth_cluster: prod, role: client, name: api, severity: page}
            exp_annotations:
              summary: The client certificate api of prod has 6d 23h 54m 30s left.
              runbook_url: docs/runbooks/certificates.md

  - name: BerthCertificateExpiring at 6 hours of 24
    interval: 1m
    input_series:
      - {series: 'berth_certificate_expiry_timestamp_seconds{berth_cluster="prod", role="peer"}', values: 22770x29 86400x9}
      - {series: 'berth_certificate_lifetime_seconds{berth_cluster="prod", role="peer"}', values: 86400x39}
    promql_expr_test:
      - {eval_time: 24m, expr: &q34 'count(ALERTS{alertname="BerthCertificateExpiring", alertstate="firing"})'}
      - {eval_time: 25m, expr: *q34, exp_samples: [{value: 1}]}
      - {eval_time: 30m, expr: *q34}

  - name: BerthCertificateExpiresSoon at 9 days of 30
    interval: 1m
    input_series:
      - {series: 'berth_certificate_expiry_timestamp_seconds{berth_cluster="prod", role="peer"}', values: 777870x69 2592000x9}
      - {series: 'berth_certificate_lifetime_seconds{berth_cluster="prod", role="peer"}', values: 2592000x79}
    promql_expr_test:
      - {eval_time: 64m, expr: &q35 'count(ALERTS{alertname="BerthCertificateExpiresSoon", alertstate="firing"})'}
      - {eval_time: 65m, expr: *q35, exp_samples: [{value: 1}]}
      - {eval_time: 70m, expr: *q35}

  - name: BerthCertificateExpiresSoon at 30 days of 365
    interval: 1m
    input_series:
      - {series: 'berth_certificate_expiry_timestamp_seconds{berth_cluster="prod", role="client", name="api"}', values: 2592270x69 31536000x9}
      - {series: 'berth_certificate_lifetime_seconds{berth_cluster="prod", role="client", name="api"}', values: 31536000x79}
    promql_expr_test:
      - {eval_time: 64m, expr: &q36 'count(ALERTS{alertname="BerthCertificateExpiresSoon", alertstate="firing"})'}
      - {eval_time: 65m, expr: *q36, exp_samples: [{value: 1}]}
      - {eval_time: 70m, expr: *q36}

  - name: BerthCertificateExpiresSoon at a CA's last year
    interval: 1m
    input_series:
      - {series: 'berth_certificate_expiry_timestamp_seconds{berth_cluster="prod", role="peer_ca"}', values: 31536270x69 315360000x9}
      - {series: 'berth_certificate_lifetime_seconds{berth_cluster="prod", role="peer_ca"}', values: 315360000x79}
    promql_expr_test:
      - {eval_time: 64m, expr: &q37 'count(ALERTS{alertname="BerthCertificateExpiresSoon", alertstate="firing"})'}
      - {eval_time: 65m, expr: *q37, exp_samples: [{value: 1}]}
      - {eval_time: 70m, expr: *q37}

  - name: BerthOperationStuck
    interval: 1m
    input_series:
      - {series: 'berth_operation_age_seconds{berth_cluster="prod", operation="roll"}', values: _x5 0+60x34 stale}
    promql_expr_test:
      - {eval_time: 34m, expr: &q38 'count(ALERTS{alertname="BerthOperationStuck", alertstate="firing"})'}
      - {eval_time: 35m, expr: *q38, exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: *q38}

  - name: BerthWaiting
    interval: 1m
    input_series:
      - {series: 'berth_waiting{berth_cluster="prod", reason="catching_up"}', values: _x5 1x34 stale}
      - {series: 'berth_waiting{berth_cluster="prod", reason="spare"}', values: 1x49}
    promql_expr_test:
      - {eval_time: 34m, expr: &q39 'count(ALERTS{alertname="BerthWaiting", alertstate="firing"})'}
      - {eval_time: 35m, expr: *q39, exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: *q39}

  - name: BerthPaused
    interval: 1m
    input_series:
      - {series: 'berth_paused{berth_cluster="prod"}', values: 0x4 1x1444 0x9}
    promql_expr_test:
      - {eval_time: 24h4m, expr: &q40 'count(ALERTS{alertname="BerthPaused", alertstate="firing"})'}
      - {eval_time: 24h5m, expr: *q40, exp_samples: [{value: 1}]}
      - {eval_time: 24h10m, expr: *q40}

  - name: BerthMixedVersions of etcd
    interval: 1m
    input_series:
      - {series: 'berth_member_info{berth_cluster="prod", etcd_version="3.5.16"}', values: 1x1459}
      - {series: 'berth_member_info{berth_cluster="prod", etcd_version="3.4.23"}', values: _x5 1x1444 stale}
    promql_expr_test:
      - {eval_time: 24h4m, expr: &q41 'count(ALERTS{alertname="BerthMixedVersions", alertstate="firing"})'}
      - {eval_time: 24h5m, expr: *q41, exp_samples: [{value: 1}]}
      - {eval_time: 24h10m, expr: *q41}

  - name: BerthMixedVersions of the agent
    interval: 1m
    input_series:
      - {series: 'berth_agent_info{berth_cluster="prod", version="0.2.0"}', values: 1x1459}
      - {series: 'berth_agent_info{berth_cluster="prod", version="0.1.0"}', values: _x5 1x1444 stale}
    promql_expr_test:
      - {eval_time: 24h4m, expr: &q42 'count(ALERTS{alertname="BerthMixedVersions", alertstate="firing"})'}
      - {eval_time: 24h5m, expr: *q42, exp_samples: [{value: 1}]}
      - {eval_time: 24h10m, expr: *q42}

  - name: BerthAwsThrottled
    interval: 1m
    input_series:
      - {series: 'berth_aws_calls_total{berth_cluster="prod", action="s3:PutObject"}', values: 0+10x59}
      - {series: 'berth_aws_throttles_total{berth_cluster="prod", action="s3:PutObject"}', values: 0x9 10+10x19 200x29}
    promql_expr_test:
      - {eval_time: 24m, expr: &q43 'count(ALERTS{alertname="BerthAwsThrottled", alertstate="firing"})'}
      - {eval_time: 25m, expr: *q43, exp_samples: [{value: 1}]}
      - {eval_time: 35m, expr: *q43}

  - name: BerthAwsFailing
    interval: 1m
    input_series:
      - {series: 'berth_aws_calls_total{berth_cluster="prod", action="s3:PutObject"}', values: 0+10x59}
      - {series: 'berth_aws_errors_total{berth_cluster="prod", kind="denied", action="s3:PutObject"}', values: 0x9 10+10x19 200x29}
    promql_expr_test:
      - {eval_time: 26m, expr: &q44 'count(ALERTS{alertname="BerthAwsFailing", alertstate="firing"})'}
      - {eval_time: 27m, expr: *q44, exp_samples: [{value: 1}]}
      - {eval_time: 35m, expr: *q44}

  - name: BerthAwsFailing spares routine refusals
    interval: 1m
    input_series:
      - {series: 'berth_aws_calls_total{berth_cluster="prod", action="s3:PutObject"}', values: 0+10x59}
      - {series: 'berth_aws_errors_total{berth_cluster="prod", kind="refused", action="s3:PutObject"}', values: 0+10x59}
    promql_expr_test:
      - {eval_time: 59m, expr: &q45 'count(ALERTS{alertname="BerthAwsFailing", alertstate="firing"})'}

  - name: BerthDiskSlow by the log
    interval: 1m
    input_series:
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{berth_cluster="prod", job="berth-etcd", le="0.008"}', values: 0+100x9 900x19 1000+100x29}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{berth_cluster="prod", job="berth-etcd", le="0.016"}', values: 0+100x59}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{berth_cluster="prod", job="berth-etcd", le="+Inf"}', values: 0+100x59}
    promql_expr_test:
      - {eval_time: 24m, expr: &q46 'count(ALERTS{alertname="BerthDiskSlow", alertstate="firing"})'}
      - {eval_time: 25m, expr: *q46, exp_samples: [{value: 1}]}
      - {eval_time: 36m, expr: *q46}

  - name: BerthDiskSlow by commits
    interval: 1m
    input_series:
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{berth_cluster="prod", job="berth-etcd", le="0.016"}', values: 0+100x9 900x19 1000+100x29}
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{berth_cluster="prod", job="berth-etcd", le="0.032"}', values: 0+100x59}
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{berth_cluster="prod", job="berth-etcd", le="+Inf"}', values: 0+100x59}
    promql_expr_test:
      - {eval_time: 24m, expr: &q47 'count(ALERTS{alertname="BerthDiskSlow", alertstate="firing"})'}
      - {eval_time: 25m, expr: *q47, exp_samples: [{value: 1}]}
      - {eval_time: 36m, expr: *q47}

  - name: BerthElections
    interval: 1m
    input_series:
      - {series: 'etcd_server_leader_changes_seen_total{berth_cluster="prod", job="berth-etcd"}', values: 1x69 2 3 4 5x99}
    promql_expr_test:
      - {eval_time: 72m, expr: &q48 'count(ALERTS{alertname="BerthElections", alertstate="firing"})'}
      - {eval_time: 73m, expr: *q48, exp_samples: [{value: 1}]}
      - {eval_time: 135m, expr: *q48}

  - name: BerthElections spares a roll
    interval: 1m
    input_series:
      - {series: 'etcd_server_leader_changes_seen_total{berth_cluster="prod", job="berth-etcd"}', values: 1x69 2 3 4 5x99}
      - {series: 'berth_operation_age_seconds{berth_cluster="prod", operation="roll"}', values: _x69 0+60x4 stale}
    promql_expr_test:
      - {eval_time: 73m, expr: &q49 'count(ALERTS{alertname="BerthElections", alertstate="firing"})'}
      - {eval_time: 100m, expr: *q49}
      - {eval_time: 135m, expr: *q49}
