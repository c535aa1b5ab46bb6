# Two replicas of the service. Needs the secret `gemmtune-database`; see docs/operating.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gemmtune
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gemmtune
      app.kubernetes.io/component: service
  template:
    metadata:
      labels: *labels
    spec:
      # Kubernetes would otherwise set GEMMTUNE_PORT to the Service's address.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: gemmtune/service:0.2.0
          env:
            - name: GEMMTUNE_DB
              valueFrom:
                secretKeyRef: {name: gemmtune-database, key: url}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150  # the first replica of a release upgrades the database
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: gemmtune
spec:
  selector:
    app.kubernetes.io/name: gemmtune
    app.kubernetes.io/component: service
  ports:
    - {name: http, port: 8000, targetPort: http}
