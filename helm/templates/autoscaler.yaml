{{- if and .Values.encoders.enabled .Values.encoders.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "everlearn.name" . }}-encoder
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "everlearn.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "everlearn.name" . }}-encoder
  {{- with .Values.encoders.autoscaling }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- with .cpuUtilization }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ . }}}
    {{- end }}
    {{- with .metrics }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- end }}
  # Each change rebalances the workers' consumer group.
  behavior:
    scaleUp: {stabilizationWindowSeconds: 60}
    scaleDown: {stabilizationWindowSeconds: 600}
{{- end }}
