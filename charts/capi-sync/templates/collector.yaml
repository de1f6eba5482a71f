{{- if .Values.collector.enabled }}
{{- $collector := dict "root" . "name" "capi-sync-gc" "account" "capi-sync-gc" }}
{{ include "capi-sync.account" $collector }}
{{- include "capi-sync.grantCollector" $collector }}
{{- include "capi-sync.grantMetrics" $collector }}
{{- include "capi-sync.deployment" (merge (dict "component" "collector" "command" "gc" "replicas" 1 "resources" .Values.collector.resources) $collector) }}
{{- end }}
