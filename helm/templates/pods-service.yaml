# Every pod, ready or not: for the replicas' own names, and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "everlearn.name" . }}-pods
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "everlearn.labels" . | nindent 4 }}
    app.kubernetes.io/component: pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "everlearn.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
