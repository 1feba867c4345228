{{- if eq .Values.mode "cronjob" }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
spec:
  schedule: {{ .Values.cronjob.schedule | quote }}
  timeZone: {{ .Values.cronjob.timeZone | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A run retries by itself. A second pod would also take a second max_rows.
      backoffLimit: 0
      template: {{- include "ebbtide.pod" . | nindent 8 }}
{{- end }}
