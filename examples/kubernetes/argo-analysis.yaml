# Gates a Rollout's canary Service. Any exit code but 0 fails the Job, and so the analysis.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: preflight
spec:
  args:
    - name: service
  metrics:
    - name: preflight
      provider:
        job:
          spec:
            backoffLimit: 0
            template:
              spec:
                restartPolicy: Never
                containers:
                  - name: preflight
                    image: preflight:0.1.0
                    command: [preflight, run]
                    args:
                      - --base-url=http://{{args.service}}:8000/v1
                      - --needle-ctx=32k
                      - --wait=10m
                      - --evidence-dir=/tmp/evidence
