{{- if eq .Values.mode "agent" }}
{{- $volume := .Values.persistence }}
{{- $isExclusive := and (or $volume.enabled $volume.existingClaim) (ne $volume.accessMode "ReadWriteMany") }}
{{- if and $isExclusive (gt (int .Values.agent.replicas) 1) }}
{{- fail "several agents must share their archive: use a bucket, or persistence.accessMode=ReadWriteMany" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.agent.replicas }}
  strategy:
    type: {{ if $isExclusive }}Recreate{{ else }}RollingUpdate{{ end }}
  selector:
    matchLabels: {{- include "ebbtide.selector" . | nindent 6 }}
  template: {{- include "ebbtide.pod" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
spec:
  selector: {{- include "ebbtide.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: {{ int .Values.agent.port }}, targetPort: metrics }
{{- end }}
