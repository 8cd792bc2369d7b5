apiVersion: v1
kind: Service
metadata:
  name: {{ include "everlearn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "everlearn.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "everlearn.selector" . | nindent 4 }}
    app.kubernetes.io/component: replica
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
