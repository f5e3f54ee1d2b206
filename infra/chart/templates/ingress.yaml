{{- if .Values.ingress.enabled }}
{{- $status := printf "%s-status" (include "draftline.name" .) }}
{{- $whenNoneIsReady := dict "nginx.ingress.kubernetes.io/default-backend" $status }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "draftline.name" . }}
  labels: {{- include "draftline.labels" (list . "gateway") | nindent 4 }}
  annotations: {{- mergeOverwrite $whenNoneIsReady (.Values.ingress.annotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .Values.host }}]
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .Values.host }}
      http:
        paths:
          - path: /status/
            pathType: Exact
            backend:
              service:
                name: {{ $status }}
                port: {name: http}
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "draftline.name" . }}
                port: {name: http}
{{- end }}
