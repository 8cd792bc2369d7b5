{{- if not (or .Values.auth.existingSecret .Values.auth.allowAnonymous) }}
{{- $name := include "everlearn.tokenSecret" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "everlearn.labels" . | nindent 4 }}
data:
  {{ .Values.auth.key | quote }}: {{ get $kept .Values.auth.key | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
