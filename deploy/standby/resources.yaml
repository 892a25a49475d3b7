# Gives each coordinator a name of its own, which the other points clients to.
apiVersion: v1
kind: Service
metadata:
  name: coordinators
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: shufflebox-coordinator}
  ports:
    - {name: https, port: 7070}
---
# The data folder, which both mount. Its storage class must be a shared file system, such as NFS or CephFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: coordinator-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: shufflebox-coordinator}
