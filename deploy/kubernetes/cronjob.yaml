# Every night, run against the Dask cluster of dask.yaml. The claim `streamfie-data` holds the cohort.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: streamfie
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # A night that is still running would make the next ones be skipped.
      activeDeadlineSeconds: 72000
      podFailurePolicy:
        rules:
          # Bad usage, or some samples failed: another try would fail in the same way.
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        metadata:
          labels: {app: streamfie}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, fsGroup: 10001}
          containers:
            - name: run
              image: streamfie:0.2.0
              args:
                - run
                - /data/streamfie.toml
                - --scheduler=tls://streamfie-scheduler:8786
                - --tls-ca=/tls/ca.crt
                - --tls-cert=/tls/tls.crt
                - --tls-key=/tls/tls.key
              resources:
                requests: {cpu: "1", memory: 2Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: tls, mountPath: /tls, readOnly: true}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: streamfie-data}}
            - {name: tls, secret: {secretName: streamfie-tls}}
