{{- define "draftline.step" -}}
{{- $ := first . -}}
{{- $step := last . -}}
- name: {{ $step.name }}
  args: {{ toJson $step.args }}
  resources: {{ toJson $.Values.jobs.resources }}
  terminationMessagePolicy: FallbackToLogsOnError
  {{- include "draftline.controlPlane.container" $ | nindent 2 }}
    {{- range $variable, $key := $step.tokenKeys }}
    {{- include "draftline.fromSecret" (list $ $variable $key) | nindent 4 }}
    {{- end }}
{{- end }}

{{/* Takes (list $ POOL_NAME POOL). A roll-out stops a good worker first, so a mistake has to show before it. */}}
{{- define "draftline.check" -}}
{{- $ := first . -}}
{{- $name := index . 1 -}}
{{- $pool := last . -}}
- name: check-{{ $name }}
  image: {{ include "draftline.image" (list $ "controlPlane") | quote }}
  args: {{ concat (list "worker" "--dry-run") (include "draftline.pool.options" (list $ $pool) | fromJsonArray) | toJson }}
  resources: {{ toJson $.Values.jobs.resources }}
  terminationMessagePolicy: FallbackToLogsOnError
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  {{- if $pool.presetsConfigMap }}
  env:
    - {name: DRAFTLINE_PRESETS_DIR, value: /presets}
  volumeMounts:
    - {name: presets-{{ $name }}, mountPath: /presets, readOnly: true}
  {{- end }}
{{- end }}

{{- $pools := include "draftline.pools" . | fromJson -}}
{{- $steps := include "draftline.steps" . | fromJsonArray -}}
# If this fails, as it does on unsafe settings or a misspelt preset, Helm changes nothing else.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "draftline.name" . }}-migrate
  labels: {{- include "draftline.labels" (list . "migrate") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "draftline.labels" (list . "migrate") | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "draftline.controlPlane.pod" . | nindent 6 }}
        {{- range $name, $pool := $pools }}
        {{- with $pool.presetsConfigMap }}
        - {name: presets-{{ $name }}, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- end }}
      {{- if or $pools (initial $steps) }}
      # These run one after another.
      initContainers:
        {{- range $name, $pool := $pools }}
        {{- include "draftline.check" (list $ $name $pool) | nindent 8 }}
        {{- end }}
        {{- range initial $steps }}
        {{- include "draftline.step" (list $ .) | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        {{- include "draftline.step" (list $ (last $steps)) | nindent 8 }}
