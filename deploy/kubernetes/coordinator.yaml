apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: {app: shufflebox-coordinator}
  ports:
    - {name: https, port: 7070}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  # Only one can use the journal on this volume. ../standby has two.
  replicas: 1
  serviceName: coordinator
  selector:
    matchLabels: {app: shufflebox-coordinator}
  template:
    metadata:
      labels: {app: shufflebox-coordinator}
    spec:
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
        - name: coordinator
          image: shufflebox
          args:
            - coordinator
            - --data-dir=/data/coordinator
            - --listen=0.0.0.0:7070
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --log-format=json
          env:
            - name: SHUFFLEBOX_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: shufflebox-tokens, key: admin}
            - name: SHUFFLEBOX_JOIN_TOKEN
              valueFrom:
                secretKeyRef: {name: shufflebox-tokens, key: join}
            # Without it, the key is made on the volume, beside the journal.
            - name: SHUFFLEBOX_STORE_KEY
              valueFrom:
                secretKeyRef: {name: shufflebox-tokens, key: store-key, optional: true}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          ports:
            - {name: https, containerPort: 7070}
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
        - name: tls
          secret: {secretName: shufflebox-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
