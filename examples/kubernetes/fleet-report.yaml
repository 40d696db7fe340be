# One report of all that fleet.yaml's pods wrote. Create it once that Job has passed or failed:
#
#   kubectl create -f fleet.yaml
#   until kubectl get job preflight-fleet -o jsonpath='{.status.conditions[?(@.status=="True")].type}' |
#     grep -qwE 'Complete|Failed'; do sleep 10; done
#   kubectl create -f fleet-report.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: preflight-fleet-report
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: preflight
          image: preflight:0.2.0
          command: [preflight, report]
          args:
            - --evidence-dir=/data/evidence
            - --html=/data/report.html
            - --textfile=/data/preflight.prom
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: preflight }
