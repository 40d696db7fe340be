# Gates a new revision before it gets traffic. It needs Argo Rollouts 1.8 or later, and the chart
# installed as `preflight-next` with next.toml. A fail aborts, and "can't tell" pauses the rollout.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: preflight
spec:
  args:
    - name: revision
    # The controller calls this from its own namespace, so the name needs yours.
    - { name: watcher, value: "http://preflight-next.default:9477" }
    - { name: tier, value: next }
  metrics:
    - name: preflight
      # Cached DNS answers may still list the pods of the revision before.
      initialDelay: 45s
      # It asks for up to an hour, and ends at the first pass or fail.
      interval: 30s
      count: 120
      consecutiveSuccessLimit: 1
      failureLimit: 0
      inconclusiveLimit: 120
      # A watcher that can't be reached is no reason to abort, for this many tries.
      consecutiveErrorLimit: 10000
      successCondition: result == "pass"
      failureCondition: result == "fail"
      provider:
        web:
          url: "{{args.watcher}}/verdict/{{args.tier}}?revision={{args.revision}}"
          jsonPath: "{$.verdict}"
---
# This lists the pods of the new revision, so that each of them is gated.
apiVersion: v1
kind: Service
metadata:
  name: my-model-next
spec:
  clusterIP: None
  selector: { app: my-model, role: next }
  ports: [{ port: 8000 }]
---
apiVersion: v1
kind: Service
metadata:
  name: my-model
spec:
  selector: { app: my-model }
  ports: [{ port: 8000 }]
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: my-model
spec:
  replicas: 2
  selector:
    matchLabels: { app: my-model }
  strategy:
    blueGreen:
      activeService: my-model
      previewMetadata:
        labels: { role: next }
      prePromotionAnalysis:
        templates: [{ templateName: preflight }]
        args:
          - name: revision
            valueFrom: { podTemplateHashValue: Latest }
  template:
    metadata:
      labels: { app: my-model }
    spec:
      containers:
        - name: vllm
          image: vllm/vllm-openai
          args: [ibm-granite/granite-4.0-350m, --enable-auto-tool-choice, --tool-call-parser=hermes]
          resources:
            limits: { nvidia.com/gpu: 1 }
          readinessProbe:
            httpGet: { path: /health, port: 8000 }
