{{- $name := include "draftline.name" . -}}
{{- $labels := include "draftline.labels" (list . "gateway") -}}
{{- $gateway := .Values.gateway -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-gateway
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "draftline.controlPlane.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $gateway.noticeSeconds $gateway.graceSeconds 30 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: gateway
          args:
            - serve
            - --host=0.0.0.0
            - --port=8000
            - --processes={{ int $gateway.processes }}
            - --notice-seconds={{ int $gateway.noticeSeconds }}
            - --grace-seconds={{ int $gateway.graceSeconds }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # A fault of the database fails every gateway at once, so one that is over in ten seconds takes none out.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /readyz: a restart would end running streams, and would not bring the database back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $gateway.resources }}
          {{- include "draftline.controlPlane.container" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# The gateways, ready or not. When none is ready they can still say why: on the status page, and in the API's own 503.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-status
  labels: {{- include "draftline.labels" (list . "status") | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-gateway
  labels: {{- $labels | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-gateway}
  minReplicas: {{ int $gateway.minReplicas }}
  maxReplicas: {{ int $gateway.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $gateway.targetCpuPercent }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-gateway
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}
