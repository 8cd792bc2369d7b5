{{- include "everlearn.check" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "everlearn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "everlearn.labels" . | nindent 4 }}
data:
  replica.toml: |
    {{- include "everlearn.settings" (dict "root" . "role" "replica") | trim | nindent 4 }}
  {{- if .Values.encoders.enabled }}
  encoder.toml: |
    {{- include "everlearn.settings" (dict "root" . "role" "encoder") | trim | nindent 4 }}
  {{- end }}
  {{- if (.Values.finetune).enabled }}
  finetune.toml: |
    {{- include "everlearn.settings" (dict "root" . "role" "finetune") | trim | nindent 4 }}
  {{- end }}
