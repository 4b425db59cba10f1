# A Dask scheduler and its workers. They accept only peers with a certificate from the secret `streamfie-tls`.
apiVersion: v1
kind: Service
metadata:
  name: streamfie-scheduler
spec:
  selector: {app: streamfie, role: scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamfie-scheduler
spec:
  selector:
    matchLabels: {app: streamfie, role: scheduler}
  template:
    metadata:
      labels: {app: streamfie, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: scheduler
          image: streamfie:0.2.0
          command: [dask, scheduler, --protocol=tls, "--dashboard-address=127.0.0.1:8787"]
          args: [--tls-ca-file=/tls/ca.crt, --tls-cert=/tls/tls.crt, --tls-key=/tls/tls.key]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes: [{name: tls, secret: {secretName: streamfie-tls}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamfie-workers
spec:
  replicas: 8
  selector:
    matchLabels: {app: streamfie, role: worker}
  template:
    metadata:
      labels: {app: streamfie, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: worker
          image: streamfie:0.2.0
          command: [dask, worker, "tls://streamfie-scheduler:8786", --nthreads=1, "--dashboard-address=127.0.0.1:0"]
          # Without --memory-limit, Dask divides the pod's memory by the node's cores.
          args: [--memory-limit=3GiB, --tls-ca-file=/tls/ca.crt, --tls-cert=/tls/tls.crt, --tls-key=/tls/tls.key]
          # Dask's own setting frees each array at once, and the page faults slow a fit.
          env:
            - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
            - {name: MALLOC_TRIM_THRESHOLD_, value: "67108864"}
          resources:
            requests: {cpu: "1", memory: 3Gi}
            limits: {memory: 3Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: streamfie-data}}
        - {name: tls, secret: {secretName: streamfie-tls}}
