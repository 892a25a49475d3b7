- {op: replace, path: /spec/replicas, value: 2}
- {op: replace, path: /spec/serviceName, value: coordinators}
- {op: add, path: /spec/podManagementPolicy, value: Parallel}
- {op: remove, path: /spec/volumeClaimTemplates}
- op: add
  path: /spec/template/spec/volumes/-
  value: {name: data, persistentVolumeClaim: {claimName: coordinator-data}}
- op: add
  path: /spec/template/spec/affinity
  value:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {app: shufflebox-coordinator}
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --advertise=https://$(POD).coordinators.$(NAMESPACE).svc:7070
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: SHUFFLEBOX_JOURNAL, valueFrom: {secretKeyRef: {name: shufflebox-journal, key: url}}}
