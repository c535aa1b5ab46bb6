# A worker with one AMD GPU to itself. Needs the secret `gemmtune-worker`; see docs/operating.md.
# With several kinds of GPU, make one Deployment for each, with a nodeSelector.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gemmtune-rocm
spec:
  replicas: 1
  strategy: {type: Recreate}  # a rolling update would wait for a spare GPU
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gemmtune
      app.kubernetes.io/component: rocm-worker
  template:
    metadata:
      labels: *labels
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      tolerations:
        - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        supplementalGroups: [44, 110]  # the nodes' video and render groups: stat -c %g /dev/kfd
      containers:
        - name: worker
          image: gemmtune/rocm:0.2.0
          env:
            - {name: GEMMTUNE_SERVER, value: "http://gemmtune:8000"}
            - name: GEMMTUNE_TOKEN
              valueFrom:
                secretKeyRef: {name: gemmtune-worker, key: token}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {amd.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
