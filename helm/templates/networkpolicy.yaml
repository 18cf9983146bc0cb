{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "transom.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "transom.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "transom.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 9464, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {{- include "transom.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 9464, protocol: TCP}]
      to:
        - podSelector:
            matchLabels: {{- include "transom.selector" $ | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
