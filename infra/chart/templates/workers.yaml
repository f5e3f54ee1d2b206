{{- range $name, $pool := include "draftline.pools" . | fromJson }}
{{- $labels := include "draftline.pool.labels" (list $ $name) }}
{{- $resources := $pool.resources }}
{{- $tolerations := $pool.tolerations }}
{{- if $pool.gpusPerWorker }}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict "nvidia.com/gpu" (int $pool.gpusPerWorker))) }}
{{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- /* After the drain, the launcher gives its engine 10 s to stop. */}}
{{- $stopSeconds := add $pool.drainSeconds 30 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $pool.objectName }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not $.Values.keda.enabled }}
  replicas: {{ int $pool.maxWorkers }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  # A new worker takes the GPUs that an old one has freed.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ int $pool.rollOutAtOnce }}}
  minReadySeconds: 15 # for it to take traffic, before the next one stops
  progressDeadlineSeconds: {{ add $stopSeconds $pool.loadSeconds 600 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "draftline.pod" $ | nindent 6 }}
      terminationGracePeriodSeconds: {{ $stopSeconds }}
      {{- with $pool.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $pool.nodeSelector }}
      affinity: {{ toJson $pool.affinity }}
      tolerations: {{ toJson $tolerations }}
      containers:
        - name: worker
          image: {{ include "draftline.image" (list $ (eq $pool.engine "vllm" | ternary "gpuWorker" "cpuWorker")) | quote }}
          args: {{ prepend (include "draftline.pool.options" (list $ $pool) | fromJsonArray) "worker" | toJson }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: DRAFTLINE_WORKER_URL
              value: http://$(POD_IP):8001
            {{- include "draftline.fromSecret" (list $ "DRAFTLINE_JOIN_TOKEN" $pool.joinTokenKey) | nindent 12 }}
            {{- include "draftline.fromSecret" (list $ "DRAFTLINE_WORKER_API_KEY" "DRAFTLINE_WORKER_API_KEY") | nindent 12 }}
            {{- include "draftline.fromSecretIfThere" (list $ "HF_TOKEN") | nindent 12 }}
            {{- if $pool.presetsConfigMap }}
            - {name: DRAFTLINE_PRESETS_DIR, value: /presets}
            {{- end }}
            {{- range $variable, $value := $pool.env }}
            - {name: {{ quote $variable }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8001}
          # There is no liveness probe: the launcher restarts an engine that hangs, and exits if that goes on.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: {{ div (add $pool.loadSeconds 9) 10 }}
          # Ready once the pool has admitted it, so a roll-out stops at the first worker that fails its test.
          readinessProbe:
            exec: {command: [test, -e, /tmp/ready]}
            timeoutSeconds: 5
          resources: {{ toJson $resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shared-memory, mountPath: /dev/shm}
            {{- if $pool.presetsConfigMap }}
            - {name: presets, mountPath: /presets, readOnly: true}
            {{- end }}
      volumes:
        - name: cache
          persistentVolumeClaim: {claimName: {{ $pool.cache.existingClaim | default $pool.objectName | quote }}}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: {{ quote $pool.sharedMemory }}}
        {{- with $pool.presetsConfigMap }}
        - name: presets
          configMap: {name: {{ quote . }}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $pool.objectName }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: {{ int $pool.rollOutAtOnce }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
