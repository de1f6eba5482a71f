{{- if .Values.prune.enabled }}
{{- $mode := .Values.prune.mode }}
apiVersion: batch/v1
kind: Job
{{ include "capi-sync.metadata" (dict "root" . "name" (print "capi-sync-prune-" $mode)) }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: capi-sync
        app.kubernetes.io/component: prune
        {{- with .Values.pod.labels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.pod.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      {{- include "capi-sync.pod" (dict "root" . "resources" .Values.manager.resources) | nindent 6 }}
        args:
        - prune
        - --yes
        {{- if ne $mode "all" }}
        - --{{ $mode }}
        {{- end }}
        {{- with include "capi-sync.flags" (dict "root" . "command" "prune") | trim }}
        {{- . | nindent 8 }}
        {{- end }}
{{- end }}
