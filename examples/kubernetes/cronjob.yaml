# Needs an image of yours with preflight installed, a ConfigMap with preflight.toml, and a volume.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: preflight-nightly
spec:
  schedule: "30 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A retry must not turn a failed night into a pass.
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: preflight
              image: preflight:0.2.0
              command: [preflight, nightly]
              args:
                - --config=/config/preflight.toml
                - --evidence-dir=/data/evidence
                - --html=/data/report.html
              volumeMounts:
                - { name: config, mountPath: /config }
                - { name: data, mountPath: /data }
          volumes:
            - name: config
              configMap: { name: preflight }
            - name: data
              persistentVolumeClaim: { claimName: preflight }
