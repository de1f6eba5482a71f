{{- if .Values.webhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: capi-sync-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  selector:
    app.kubernetes.io/name: capi-sync
    capi-sync.io/serves-webhooks: "true"
  ports:
  - name: webhook
    port: 443
    targetPort: webhook
{{- end }}
