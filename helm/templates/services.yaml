# For people and applications: any ready worker answers.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "transom.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "transom.labels" . | nindent 4 }}
spec:
  selector: {{- include "transom.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
# For peers and Prometheus, which must also reach a worker that is not ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "transom.headless" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "transom.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "transom.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9464, targetPort: http}
