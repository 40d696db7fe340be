# A pod gets traffic once its serve has passed the gate, and for as long as it passes the probes.
# A sidecar knows only its own pod. So a fault that all pods share takes them all out of service,
# and the first weights that it sees are its reference.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: my-model
spec:
  replicas: 2
  selector:
    matchLabels: { app: my-model }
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
        - name: preflight
          # Build this image from the repository's Dockerfile.
          image: preflight:0.2.0
          args: [watch, "--base-url=localhost:8000", "--listen=0.0.0.0:9477"]
          resources:
            requests: { cpu: 10m, memory: 128Mi }
          readinessProbe:
            # A serve that is named by its URL is the tier `adhoc`.
            httpGet: { path: /ready/adhoc, port: 9477 }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: 9477 }
            timeoutSeconds: 5
            periodSeconds: 30
          volumeMounts:
            - { name: preflight, mountPath: /data }
      volumes:
        - { name: preflight, emptyDir: {} }
