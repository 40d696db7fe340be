# Gates new revisions of your Deployment `my-model`. It needs the chart installed as
# `preflight-next` with next.toml. A fail rolls back, and "can't tell" waits.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: my-model
spec:
  provider: kubernetes
  targetRef: { apiVersion: apps/v1, kind: Deployment, name: my-model }
  progressDeadlineSeconds: 1800
  service: { port: 8000 }
  analysis:
    interval: 1m
    iterations: 1
    threshold: 2
    # Flagger calls these from its own namespace, so the names need yours.
    webhooks:
      # With weighted traffic, add the same URL as confirm-traffic-increase. Do not use
      # confirm-rollout, which comes before the new pods, or pre-rollout, which counts a wait as a failure.
      - name: preflight passes
        type: confirm-promotion
        url: http://preflight-next.default:9477/hooks/flagger/next/confirm
      - name: preflight fails
        type: rollback
        url: http://preflight-next.default:9477/hooks/flagger/next/rollback
---
# This lists the pods of the new revision. Flagger labels the old ones my-model-primary.
apiVersion: v1
kind: Service
metadata:
  name: my-model-next
spec:
  clusterIP: None
  selector: { app: my-model }
  ports: [{ port: 8000 }]
