# Gives each worker a name that one wildcard certificate covers.
apiVersion: v1
kind: Service
metadata:
  name: workers
spec:
  clusterIP: None
  # A worker that drains still serves its map output.
  publishNotReadyAddresses: true
  selector: {app: shufflebox-worker}
  ports:
    - {name: https, port: 7071}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: worker
spec:
  serviceName: workers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: shufflebox-worker}
  template:
    metadata:
      labels: {app: shufflebox-worker}
    spec:
      # SIGTERM drains a worker. What is unfinished after this long runs again elsewhere.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: shufflebox
          args:
            - worker
            - --coordinator=https://coordinator.$(NAMESPACE).svc:7070
            - --advertise=https://$(POD).workers.$(NAMESPACE).svc:7071
            - --data-dir=/data/worker
            - --listen=0.0.0.0:7071
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --ca=/tls/ca.crt
            - --cores=4
            - --total-memory=4GiB
            - --log-format=json
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: SHUFFLEBOX_JOIN_TOKEN
              valueFrom:
                secretKeyRef: {name: shufflebox-tokens, key: join}
          # The memory is above --total-memory, which leaves room for compiling. The disk holds map output and spills:
          # a pod that does not ask for it may be put on a node without it, and is the first to be evicted.
          resources:
            requests: {cpu: "4", memory: 8Gi, ephemeral-storage: 100Gi}
            limits: {memory: 8Gi}
          ports:
            - {name: https, containerPort: 7071}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: data
          emptyDir: {}
        - name: tls
          secret: {secretName: shufflebox-tls, defaultMode: 0440}
