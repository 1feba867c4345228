{{/* A CronJob's name can have 52 characters. */}}
{{- define "ebbtide.name" -}}
{{- $name := ternary .Release.Name (printf "%s-ebbtide" .Release.Name) (contains "ebbtide" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "ebbtide.selector" -}}
app.kubernetes.io/name: ebbtide
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ebbtide.metadata" -}}
name: {{ include "ebbtide.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ebbtide.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The pod of the Deployment, or of each Job. */}}
{{- define "ebbtide.pod" -}}
{{- $isAgent := eq .Values.mode "agent" -}}
{{- $hasVolume := or .Values.persistence.enabled .Values.persistence.existingClaim -}}
metadata:
  labels:
    {{- include "ebbtide.selector" . | nindent 4 }}
    {{- with .Values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations: {{- toYaml .Values.podAnnotations | nindent 4 }}
spec:
  serviceAccountName: {{ include "ebbtide.name" . }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  restartPolicy: {{ ternary "Always" "Never" $isAgent }}
  terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
  securityContext: {{- toYaml .Values.podSecurityContext | nindent 4 }}
  imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 4 }}
  nodeSelector: {{- toYaml .Values.nodeSelector | nindent 4 }}
  tolerations: {{- toYaml .Values.tolerations | nindent 4 }}
  affinity: {{- toYaml .Values.affinity | nindent 4 }}
  containers:
    - name: ebbtide
      image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [/usr/bin/ebbtide]
      args:
        - --json
        - --log-format=json
        {{- if $isAgent }}
        - agent
        - --listen=0.0.0.0:{{ int .Values.agent.port }}
        - --max-runs={{ int .Values.agent.maxRuns }}
        {{- else }}
        - run
        {{- range .Values.cronjob.args }}
        - {{ . | quote }}
        {{- end }}
        {{- end }}
      env:
        - name: EBBTIDE_CONFIG
          value: /etc/ebbtide/ebbtide.toml
        - name: STATE_DIRECTORY
          value: /var/lib/ebbtide/state
        {{- with .Values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      envFrom: {{- toYaml .Values.envFrom | nindent 8 }}
      {{- if $isAgent }}
      ports:
        - name: metrics
          containerPort: {{ int .Values.agent.port }}
      startupProbe:
        httpGet: { path: /healthz, port: metrics }
        periodSeconds: 5
        failureThreshold: 60
      readinessProbe:
        httpGet: { path: /healthz, port: metrics }
        timeoutSeconds: 5
      livenessProbe:
        httpGet: { path: /healthz, port: metrics }
        periodSeconds: 20
        timeoutSeconds: 5
        failureThreshold: 6
      {{- end }}
      securityContext: {{- toYaml .Values.securityContext | nindent 8 }}
      resources: {{- toYaml .Values.resources | nindent 8 }}
      volumeMounts:
        # With a subPath, the kubelet would never update these files.
        - { name: config, mountPath: /etc/ebbtide, readOnly: true }
        # Only this folder, so that an archive beside it fails instead of vanishing with the pod.
        - { name: state, mountPath: /var/lib/ebbtide/state }
        - { name: tmp, mountPath: /tmp }
        {{- if $hasVolume }}
        - { name: data, mountPath: /var/lib/ebbtide/data }
        {{- end }}
        {{- range $index, $secret := .Values.secrets }}
        - { name: secret-{{ $index }}, mountPath: {{ printf "/run/secrets/%s" $secret | quote }}, readOnly: true }
        {{- end }}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: config
      configMap:
        name: {{ include "ebbtide.name" . }}
    - { name: state, emptyDir: {} }
    - { name: tmp, emptyDir: {} }
    {{- if $hasVolume }}
    - name: data
      persistentVolumeClaim:
        claimName: {{ .Values.persistence.existingClaim | default (include "ebbtide.name" .) | quote }}
    {{- end }}
    {{- range $index, $secret := .Values.secrets }}
    - name: secret-{{ $index }}
      secret:
        secretName: {{ $secret | quote }}
        # 0440: the pod's fsGroup can read it.
        defaultMode: 288
    {{- end }}
    {{- with .Values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
