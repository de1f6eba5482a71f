{{- /* What the schema cannot say. */ -}}
{{- $values := .Values }}
{{- $names := list }}
{{- range $values.shards }}
{{- if has .name $names }}{{ fail (printf "shards: %s is listed twice" .name) }}{{ end }}
{{- $names = append $names .name }}
{{- end }}
{{- if and (or $values.shards $values.prune.enabled) (not $values.manager.enabled) }}
{{- fail "shards and prune need manager.enabled. To stop the manager, set manager.replicas to 0" }}
{{- end }}
{{- if and $values.prune.enabled (ne $values.prune.mode "stale") (int $values.manager.replicas) }}
{{- fail "a running manager would undo prune. Set manager.replicas to 0, and wait for its Pods to go" }}
{{- end }}
{{- if and (get $values.settings "dry-run") $values.manager.enabled $values.webhook.enabled (not $values.webhook.certManager.enabled) }}
{{- fail "a dry run cannot store certificates. Turn webhook.enabled off, or webhook.certManager.enabled on" }}
{{- end }}
{{- if and ($values.rbac).namespaces $values.settings.namespace }}
{{- fail "rbac.namespaces and settings.namespace both say what is served. Keep only rbac.namespaces" }}
{{- end }}
{{- $served := include "capi-sync.namespaces" . | fromJsonArray }}
{{- if and (get $values.settings "local-cluster") $served (not (has .Release.Namespace $served)) }}
{{- fail "settings.local-cluster takes its policies from the release's namespace. Add that to rbac.namespaces" }}
{{- end }}
{{- range list "app.kubernetes.io/name" "app.kubernetes.io/component" "capi-sync.io/serves-webhooks" }}
{{- if hasKey ($values.pod.labels | default dict) . }}
{{- fail (printf "pod.labels: the chart selects its Pods by %s. Leave that label out" .) }}
{{- end }}
{{- end }}
{{- $mounted := and $values.webhook.enabled $values.webhook.certManager.enabled }}
{{- $volumes := list }}
{{- range $values.extraVolumes }}
{{- if or (has .name $volumes) (and $mounted (eq .name "tls")) }}
{{- fail (printf "extraVolumes: the name %s is taken" .name) }}
{{- end }}
{{- $volumes = append $volumes .name }}
{{- end }}
{{- $paths := ternary (list "/etc/capi-sync/tls") (list) $mounted }}
{{- range $values.extraVolumeMounts }}
{{- if not (has .name $volumes) }}{{ fail (printf "extraVolumeMounts: extraVolumes has no volume %s" .name) }}{{ end }}
{{- if has .mountPath $paths }}{{ fail (printf "extraVolumeMounts: the path %s is taken" .mountPath) }}{{ end }}
{{- $paths = append $paths .mountPath }}
{{- end }}
{{- $variables := list }}
{{- range $values.env }}
{{- if has .name $variables }}{{ fail (printf "env: %s is listed twice" .name) }}{{ end }}
{{- if hasPrefix "CAPI_SYNC_" .name }}
{{- fail (printf "env: %s would get no RBAC, which the chart works out from its values. Give it in settings" .name) }}
{{- end }}
{{- $variables = append $variables .name }}
{{- end }}
