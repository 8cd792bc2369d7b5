{{- if .Values.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "everlearn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "everlearn.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "everlearn.selector" . | nindent 6 }}
      app.kubernetes.io/component: replica
{{- end }}
