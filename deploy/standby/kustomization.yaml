# The cluster of ../kubernetes, with two coordinators on a PostgreSQL of your own. See docs/standby.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shufflebox
resources:
  - ../kubernetes
  - resources.yaml
patches:
  - target: {kind: StatefulSet, name: coordinator}
    path: coordinator.yaml
  - target: {kind: StatefulSet, name: worker}
    patch: |-
      - op: test
        path: /spec/template/spec/containers/0/args/1
        value: --coordinator=https://coordinator.$(NAMESPACE).svc:7070
      - op: replace
        path: /spec/template/spec/containers/0/args/1
        value: --coordinator=https://coordinator-0.coordinators.$(NAMESPACE).svc:7070,https://coordinator-1.coordinators.$(NAMESPACE).svc:7070
