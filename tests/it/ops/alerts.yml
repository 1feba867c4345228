# For `promtool test rules`. Each case lists exactly the alerts that fire.
rule_files: [../../../config/alerts.yml]
evaluation_interval: 5m
tests:
  - name: a backlog alerts unless another agent has since caught up
    interval: 5m
    input_series:
      - { series: 'ebbtide_overdue_seconds{policy="behind",database="a"}', values: 200000+300x24 }
      - { series: 'ebbtide_overdue_seconds{policy="nightly",database="a"}', values: 90000+0x24 }
      - { series: 'ebbtide_overdue_seconds{policy="shared",database="a",instance="1"}', values: 200000+0x24 }
      - { series: 'ebbtide_overdue_seconds{policy="shared",database="a",instance="2"}', values: 0+0x24 }
    promql_expr_test:
      - expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - { labels: '{alertname="EbbtideRetentionOverdue",policy="behind"}', value: 1 }

  - name: silence alerts by the schedule where there is one
    interval: 5m
    input_series:
      - { series: 'ebbtide_last_success_timestamp_seconds{policy="weekly",database="a"}', values: 1+0x900 }
      - { series: 'ebbtide_completion_due_timestamp_seconds{policy="weekly",database="a"}', values: 604800+0x900 }
      - { series: 'ebbtide_completion_due_timestamp_seconds{policy="late",database="a"}', values: 86400+0x900 }
      - { series: 'ebbtide_last_success_timestamp_seconds{policy="dead-timer",database="a"}', values: 1+0x900 }
      - { series: 'ebbtide_last_success_timestamp_seconds{policy="live-timer",database="a"}', values: 0+300x900 }
    promql_expr_test:
      - expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        eval_time: 3d
        exp_samples:
          - { labels: '{alertname="EbbtideNotCompleting",policy="late"}', value: 1 }
          - { labels: '{alertname="EbbtideNotCompleting",policy="dead-timer"}', value: 1 }

  - name: every ending alerts but completion and a planned stop
    interval: 5m
    input_series:
      - { series: 'ebbtide_last_run_exit_code{policy="complete",database="a"}', values: 0+0x12 }
      - { series: 'ebbtide_last_run_exit_code{policy="failed",database="a"}', values: 1+0x12 }
      - { series: 'ebbtide_last_run_exit_code{policy="refused",database="a"}', values: 2+0x12 }
      - { series: 'ebbtide_last_run_exit_code{policy="stopped",database="a"}', values: 3+0x12 }
      - { series: 'ebbtide_last_run_exit_code{policy="stuck",database="a"}', values: 5+0x12 }
    promql_expr_test:
      - expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="EbbtideRunsFailing",policy="failed"}', value: 1 }
          - { labels: '{alertname="EbbtideRunsFailing",policy="refused"}', value: 1 }
          - { labels: '{alertname="EbbtideRunsFailing",policy="stuck"}', value: 1 }

  - name: the agent's own troubles alert
    interval: 5m
    input_series:
      - { series: 'ebbtide_expire_success{policy="old",database="a"}', values: 0+0x48 }
      - { series: 'ebbtide_reload_success{instance="1"}', values: 0+0x48 }
      - { series: 'ebbtide_reload_success{instance="2"}', values: 1+0x48 }
      - { series: 'up{job="ebbtide",instance="3"}', values: 0+0x48 }
      - { series: 'up{job="node",instance="4"}', values: 0+0x48 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples:
          - { labels: '{alertname="EbbtideArchiveNotExpiring"}', value: 1 }
          - { labels: '{alertname="EbbtideReloadRejected"}', value: 1 }
          - { labels: '{alertname="EbbtideAgentDown"}', value: 1 }

  - name: a policy that no agent schedules any more alerts
    interval: 5m
    input_series:
      - { series: 'ebbtide_reload_success{instance="2"}', values: 1+0x36 }
      - { series: 'ebbtide_next_run_timestamp_seconds{policy="lost",database="a",instance="2"}', values: 9+0x6 }
      - { series: 'ebbtide_next_run_timestamp_seconds{policy="moved",database="a",instance="1"}', values: 9+0x6 }
      - { series: 'ebbtide_next_run_timestamp_seconds{policy="moved",database="a",instance="2"}', values: 9+0x36 }
    promql_expr_test:
      - expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - { labels: '{alertname="EbbtideScheduleLost",policy="lost"}', value: 1 }
      # No agent answers by now, which says nothing of schedules.
      - expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples: []
