{{- if and (or .Values.serviceMonitor.enabled .Values.prometheusRule.rules) (ne .Values.mode "agent") }}
{{- fail "only the agent serves metrics: with mode=cronjob, use [notify] in the policy file" }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alert rules look for job="ebbtide".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "ebbtide.selector" . | nindent 6 }}
  endpoints:
    - { port: metrics, path: /metrics, interval: {{ .Values.serviceMonitor.interval | quote }} }
{{- end }}
{{- if .Values.prometheusRule.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec: {{- .Values.prometheusRule.rules | nindent 2 }}
{{- end }}
