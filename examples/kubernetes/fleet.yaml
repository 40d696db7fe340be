# A fleet too large for one process: one pod for each tier.
# Needs an image of yours with preflight installed, a ConfigMap with preflight.toml, and a volume
# that many pods can write (ReadWriteMany). Tiers that share a GPU belong in one pod.
#
# This Job's status is the verdict: it fails if any tier does, and the other tiers still run.
# kubectl starts all Jobs of a file at once, so the report has a file of its own, fleet-report.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: preflight-fleet
spec:
  completionMode: Indexed
  # The tiers are named part-0 to part-3, each with a `replicas_from` of its own.
  completions: 4
  parallelism: 4
  # A retry must not turn a failure into a pass.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: preflight
          image: preflight:0.2.0
          command: [preflight, run]
          args:
            - --tier=part-$(INDEX)
            - --config=/config/preflight.toml
            - --evidence-dir=/data/evidence
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          volumeMounts:
            - { name: config, mountPath: /config }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          configMap: { name: preflight }
        - name: data
          persistentVolumeClaim: { claimName: preflight }
