apiVersion: v1
kind: ConfigMap
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
data:
  ebbtide.toml: {{ .Values.config | default "# Give the policy file with: --set-file config=ebbtide.toml\n" | toJson }}
  {{- range $name, $text := .Values.files }}
  {{ $name | quote }}: {{ $text | toJson }}
  {{- end }}
