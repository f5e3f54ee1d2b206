{{/* What the values say of pools and models, by command-line option, as JSON. */}}
{{- define "draftline.declared" -}}
{{- $pools := dict -}}
{{- range $name, $pool := include "draftline.pools" . | fromJson -}}
  {{- $options := dict "--gpu-hour-cost" $pool.gpuHourCost "--served-model" $pool.servedModel -}}
  {{- range $option, $key := dict
        "--min-workers" "minWorkers" "--max-workers" "maxWorkers" "--target-load" "targetLoadPercent"
        "--worker-concurrency" "workerConcurrency" "--gpus-per-worker" "gpusPerWorker" "--weight" "weight" -}}
    {{- $_ := set $options $option (get $pool $key | int | toString) -}}
  {{- end -}}
  {{- with $pool.kind -}}
    {{- $_ := set $options "--kind" . -}}
  {{- end -}}
  {{- if not (kindIs "invalid" $pool.imageTokens) -}}
    {{- $_ := set $options "--image-tokens" (int $pool.imageTokens | toString) -}}
  {{- end -}}
  {{- $_ := set $pools $name (dict "options" $options "fallback" $pool.fallback "tokenKey" $pool.joinTokenKey) -}}
{{- end -}}
{{- $models := dict -}}
{{- range $name, $model := .Values.models -}}
  {{- range $model.pools -}}
    {{- if not (hasKey $pools .) -}}
      {{- fail (printf "The model %s names the pool %s, which is not in pools." $name .) -}}
    {{- end -}}
    {{- $generates := eq (dig . "options" "--kind" "generation" $pools) "generation" -}}
    {{- if and $generates (not $model.outputPrice) -}}
      {{- fail (printf "Set models.%s.outputPrice, or pools.%s.kind if it embeds or reranks." $name .) -}}
    {{- else if and (not $generates) (float64 ($model.outputPrice | default "0")) -}}
      {{- fail (printf "The model %s generates no output. Leave out its outputPrice." $name) -}}
    {{- end -}}
  {{- end -}}
  {{- $terms := list "--context-length" ($model.contextLength | int | toString) -}}
  {{- $terms = concat $terms (list "--input-price" $model.inputPrice "--output-price" ($model.outputPrice | default "0")) -}}
  {{- with $model.cachedInputPrice -}}
    {{- $terms = concat $terms (list "--cached-input-price" .) -}}
  {{- end -}}
  {{- if hasKey $model "discountPercent" -}}
    {{- $terms = concat $terms (list "--discount" ($model.discountPercent | int | toString)) -}}
  {{- end -}}
  {{- $_ := set $models $name (dict "terms" $terms "pools" (sortAlpha $model.pools)) -}}
{{- end -}}
{{- dict "pools" $pools "models" $models | toJson -}}
{{- end }}

{{/*
The migration job's commands, as a JSON list of {name, args, tokenKeys}. `declare` applies only what differs from the
values that the database last had, so an upgrade leaves alone what staff have changed since.
*/}}
{{- define "draftline.steps" -}}
{{- $steps := list (dict "name" "migrate" "args" (list "migrate")) -}}
{{- if and .Values.declare .Values.pools -}}
  {{- $args := list "admin" "declare" (include "draftline.declared" .) -}}
  {{- /* A database that was declared without a record of it had the record in this ConfigMap. */ -}}
  {{- $record := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-declared" (include "draftline.name" .)) -}}
  {{- with dig "data" "declared.json" "" $record -}}
    {{- $args = concat $args (list "--before" .) -}}
  {{- end -}}
  {{- $tokenKeys := dict -}}
  {{- range $name, $pool := include "draftline.pools" . | fromJson -}}
    {{- $_ := set $tokenKeys (printf "DRAFTLINE_JOIN_TOKEN_%s" ($name | upper | replace "-" "_")) $pool.joinTokenKey -}}
  {{- end -}}
  {{- $steps = append $steps (dict "name" "declare" "args" $args "tokenKeys" $tokenKeys) -}}
{{- end -}}
{{- toJson $steps -}}
{{- end }}
