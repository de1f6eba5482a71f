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
{{- if and (get $values.settings "local-cluster") (ne ($values.settings.namespace | default .Release.Namespace) .Release.Namespace) }}
{{- fail "settings.local-cluster takes its policies from the release's namespace, which settings.namespace leaves out" }}
{{- end }}
{{- range list "app.kubernetes.io/name" "app.kubernetes.io/component" "capi-sync.io/serves-webhooks" }}
{{- if hasKey ($values.pod.labels | default dict) . }}
{{- fail (printf "pod.labels: the chart selects its Pods by %s. Leave that label out" .) }}
{{- end }}
{{- end }}
{{- $volumes := ternary (list "tls") (list) (and $values.webhook.enabled $values.webhook.certManager.enabled) }}
{{- range $values.extraVolumes }}
{{- if has .name $volumes }}{{ fail (printf "extraVolumes: the name %s is taken" .name) }}{{ end }}
{{- $volumes = append $volumes .name }}
{{- end }}
{{- range $values.extraVolumeMounts }}
{{- if or (not (has .name $volumes)) (and (eq .name "tls") $values.webhook.certManager.enabled) }}
{{- fail (printf "extraVolumeMounts: extraVolumes has no volume %s" .name) }}
{{- end }}
{{- end }}
