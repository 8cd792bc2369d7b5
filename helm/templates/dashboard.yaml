{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "everlearn.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "everlearn.labels" . | nindent 4 }}
    {{- with .Values.monitoring.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with .Values.monitoring.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  everlearn.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
