{{- if .Values.encoders.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "everlearn.name" . }}-encoder
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "everlearn.labels" . | nindent 4 }}
spec:
  {{- if not .Values.encoders.autoscaling.enabled }}
  replicas: {{ .Values.encoders.count }}
  {{- end }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  {{- if .Values.encoders.gpus }}
  # There may be no spare GPU for an extra pod.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "everlearn.selector" . | nindent 6 }}
      app.kubernetes.io/component: encoder
  template: {{- include "everlearn.pod" (dict "root" . "role" "encoder") | nindent 4 }}
{{- end }}
