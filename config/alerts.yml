# Prometheus alert rules for `ebbtide agent` and `ebbtide run --metrics-file`.
# They suit policies that run at least daily. In a fleet, the agent with the best news decides.
groups:
  - name: ebbtide
    rules:
      - alert: EbbtideRetentionOverdue
        # A nightly policy starts each run a day behind, so two days means that it is losing ground.
        expr: min by (policy, database) (ebbtide_overdue_seconds) > 2 * 86400
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy }} on {{ $labels.database }} keeps rows that expired over two days ago"
          description: "`ebbtide status` shows what limits it, and whether the backlog is shrinking."

      - alert: EbbtideNotCompleting
        # The agent knows when a run was due. A metrics file has only the last success.
        expr: |
          time() - max by (policy, database) (ebbtide_completion_due_timestamp_seconds) > 86400
          or (
            time() - max by (policy, database) (ebbtide_last_success_timestamp_seconds) > 2 * 86400
            unless on (policy, database) ebbtide_completion_due_timestamp_seconds
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy }} on {{ $labels.database }} is a day late in completing a run"
          description: "`ebbtide status` shows how its last runs ended."

      - alert: EbbtideRunsFailing
        # Any exit code but 0 and 3, which is a planned stop.
        expr: min by (policy, database) (ebbtide_last_run_exit_code % 3) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy }} on {{ $labels.database }} failed, was refused or is stuck"
          description: "The log of the run gives the cause and the remedy."

      - alert: EbbtideScheduleLost
        # No other alert sees such a policy, since its series are gone. A dead agent has its own.
        expr: |
          max by (policy, database) (max_over_time(ebbtide_next_run_timestamp_seconds[3d]))
          unless on (policy, database) ebbtide_next_run_timestamp_seconds
          and on () ebbtide_reload_success
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy }} on {{ $labels.database }} had a schedule, and no agent runs it now"
          description: "Its `schedule` or the whole policy is gone from the file. If that was meant, silence this for three days."

      - alert: EbbtideArchiveNotExpiring
        expr: max by (policy, database) (ebbtide_expire_success) == 0
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: "keep_archive of {{ $labels.policy }} on {{ $labels.database }} is not being applied"
          description: "A new or shortened period waits for one `ebbtide expire --yes`."

      - alert: EbbtideErasureWaiting
        expr: ebbtide_erasure_pending_rows > 0 or ebbtide_erasure_check_success == 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} found rows of erased people, or cannot check for them"
          description: "`ebbtide subject replay` shows where they are."

      - alert: EbbtideReloadRejected
        expr: ebbtide_reload_success == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} rejected its policy file, and runs the old policies"
          description: "`ebbtide check` shows the line. The agent would not survive a restart."

      - alert: EbbtideAgentDown
        expr: up{job="ebbtide"} == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer"
          description: "Unless another agent shares its policies, nothing is being removed."
