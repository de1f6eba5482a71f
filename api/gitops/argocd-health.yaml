# Teaches Argo CD the health of policies and budgets:
#   kubectl -n argocd patch configmap argocd-cm --patch-file argocd-health.yaml
data:
  resource.customizations.health.capi-sync.io_NodeLabelPolicy: &health |
    local status = obj.status or {}
    local generation = obj.metadata.generation
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == generation then
        local message = condition.reason .. ": " .. (condition.message or "")
        if condition.reason == "ApprovalRequired" then
          return {status = "Suspended", message = message}
        elseif condition.status ~= "True" and condition.reason ~= "Progressing" then
          return {status = "Degraded", message = message}
        elseif condition.status == "True" and status.observedGeneration == generation then
          return {status = "Healthy", message = message}
        end
        return {status = "Progressing", message = message}
      end
    end
    return {status = "Progressing", message = "capi-sync has not reported on this generation"}
  resource.customizations.health.capi-sync.io_NodeChangeBudget: *health
