{{/* It ends with `volumes`, so that a caller can add to those. */}}
{{- define "draftline.controlPlane.pod" -}}
{{ include "draftline.pod" . }}
{{- with .Values.controlPlane.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
nodeSelector: {{ toJson .Values.controlPlane.nodeSelector }}
tolerations: {{ toJson .Values.controlPlane.tolerations }}
volumes:
  - {name: tmp, emptyDir: {}}
{{- end }}

{{/* It ends with `env`, so that a caller can add to that. */}}
{{- define "draftline.controlPlane.container" -}}
image: {{ include "draftline.image" (list . "controlPlane") | quote }}
{{ include "draftline.controlPlane.settings" . }}
{{- end }}

{{/* All of that but the image. */}}
{{- define "draftline.controlPlane.settings" -}}
{{- $service := include "draftline.name" . -}}
{{- $namespaced := printf "%s.%s" $service .Release.Namespace -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
env:
  - name: DRAFTLINE_PUBLIC_URL
    value: https://{{ required "Set host to the site's host name." .Values.host }}
  - name: DRAFTLINE_ALLOWED_HOSTS
    value: {{ $service }} {{ $namespaced }} {{ $namespaced }}.svc {{ $namespaced }}.svc.cluster.local
  - name: DRAFTLINE_TRUSTED_PROXIES
    value: {{ join " " .Values.trustedProxies | required "Set trustedProxies to the network of the ingress controller's pods." | quote }}
  {{- $files := .Values.files }}
  {{- range $name, $value := dict "DRAFTLINE_FILES_URL" $files.url "AWS_REGION" $files.region "AWS_ENDPOINT_URL_S3" $files.endpoint }}
  {{- if $value }}
  - {name: {{ $name }}, value: {{ quote $value }}}
  {{- end }}
  {{- end }}
  {{- range list "DATABASE_URL" "REDIS_URL" "DRAFTLINE_SECRET_KEY" "DRAFTLINE_WORKER_API_KEY" "DRAFTLINE_METRICS_TOKEN" }}
  {{- include "draftline.fromSecret" (list $ . .) | nindent 2 }}
  {{- end }}
  {{- range .Values.secret.optionalKeys }}
  {{- include "draftline.fromSecretIfThere" (list $ .) | nindent 2 }}
  {{- end }}
  {{- range $name, $value := .Values.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
  {{- end }}
{{- end }}
